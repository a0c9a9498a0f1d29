from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError

from hami_certifier.certificates import KeyPair, new_authority, read_authorities
from hami_certifier.renewal import CertificateSpec, renewed

START = datetime(2030, 1, 1, tzinfo=UTC)
OVERLAP, LIFETIME = timedelta(minutes=5), timedelta(days=90)
SERVER = CertificateSpec(secret="s", identity="hami-webhook", hosts=("hami-webhook.hami.svc", "127.0.0.1"))
CALLER = CertificateSpec(secret="c", identity="hami-binder")


def step(held, authority, now):
    return renewed(held, authority, now, lifetime=LIFETIME, overlap=OVERLAP)


def accepts(truster, presenter, now):
    verifier = PolicyBuilder().store(Store(read_authorities(truster))).time(now).build_client_verifier()
    try:
        return bool(verifier.verify(KeyPair.read(presenter).certificate, []))
    except VerificationError:
        return False


@pytest.fixture
def authority():
    return new_authority(START)


@pytest.fixture
def issued(authority):
    return step({SERVER: {}, CALLER: {}}, authority, START)


def test_a_server_is_valid_at_its_hosts_and_a_caller_cannot_serve(issued):
    policy = PolicyBuilder().store(Store(read_authorities(issued[CALLER]))).time(START)
    policy.build_server_verifier(x509.DNSName("hami-webhook.hami.svc")).verify(
        KeyPair.read(issued[SERVER]).certificate, []
    )
    with pytest.raises(VerificationError):
        policy.build_server_verifier(x509.DNSName("hami-binder")).verify(KeyPair.read(issued[CALLER]).certificate, [])


def test_nothing_is_written_until_two_thirds_of_the_lifetime_are_over(issued, authority):
    assert step(issued, authority, START + timedelta(days=59)) == issued
    later = step(issued, authority, START + timedelta(days=60))
    assert later[SERVER]["tls.key"] != issued[SERVER]["tls.key"]
    assert accepts(issued[CALLER], later[SERVER], START + timedelta(days=100))


@pytest.mark.parametrize("file", ["tls.crt", "tls.key", "ca.crt"])
def test_a_damaged_secret_is_mended_and_the_others_are_left_alone(issued, authority, file):
    mended = step({**issued, SERVER: {**issued[SERVER], file: b"garbage"}}, authority, START)
    assert mended[CALLER] == issued[CALLER]
    assert accepts(mended[CALLER], mended[SERVER], START)
    assert accepts(mended[SERVER], mended[CALLER], START)


def test_a_new_host_brings_a_new_certificate(issued, authority):
    moved = SERVER.model_copy(update={"hosts": ("elsewhere.example",)})
    assert KeyPair.read(step({moved: issued[SERVER]}, authority, START)[moved]).is_for(moved.identity, moved.hosts)


@pytest.mark.parametrize("minutes", [range(20), [0, 600, 601, 605]], ids=["steadily", "with the certifier away"])
def test_while_the_ca_is_replaced_pods_that_lag_by_less_than_the_overlap_trust_each_other(issued, minutes):
    began = START + timedelta(days=1)
    successor, held, recent = new_authority(began), issued, []
    for now in (began + timedelta(minutes=minute) for minute in minutes):
        recent = [(until, state) for until, state in [*recent, (now, held)] if now - until < OVERLAP]
        held = step(held, successor, now)
        states = [held, *(state for _, state in recent)]
        assert all(accepts(one[SERVER], other[CALLER], now) for one in states for other in states)
    assert read_authorities(held[SERVER]) == [successor.certificate]
    assert not accepts(held[SERVER], issued[CALLER], now)
