import pytest

from hami_sdk.model.errors import ConfigError
from hami_sdk.service.settings import AdmissionSettings, ApiClientSettings, is_local, load_device_config, parse_settings


class AllSettings(AdmissionSettings, ApiClientSettings):
    pass


def parse(*flags):
    return parse_settings(AllSettings, "service", flags)


def test_a_kube_timeout_of_zero_means_the_default():
    assert parse("--kube-timeout=0").kube_timeout == parse().kube_timeout == 30


def test_flags_are_spelled_as_hamis_chart_spells_them():
    settings = parse(
        *("--http_bind=:443", "--cert_file", "/tls.crt", "--debug", "-v=4", "--kube-timeout=1m30s"),
        *("--enable-ascend=true", "--force-overwrite-default-scheduler=false", "--trusted-namespaces=a, b"),
    )
    assert (settings.http_bind, settings.cert_file, settings.debug, settings.v) == (":443", "/tls.crt", True, 4)
    assert (settings.kube_timeout, settings.enable_ascend) == (90, True)
    assert (settings.admission_config.take_over_default_scheduler, settings.admission_config.trusted_namespaces) == (
        False,
        {"a", "b"},
    )


def test_a_flag_beats_its_variable(monkeypatch):
    monkeypatch.setenv("HAMI_SCHEDULER_NAME", "from-variable")
    monkeypatch.setenv("HAMI_TRUSTED_NAMESPACES", "a,b")
    assert (parse().scheduler_name, parse().trusted_namespaces) == ("from-variable", ["a", "b"])
    assert parse("--scheduler-name=").scheduler_name == ""


@pytest.mark.parametrize("flag", ["--http_bind=8080", "--kube-timeout=soon", "--debug=maybe"])
def test_a_bad_value_is_refused_with_its_flag(flag):
    with pytest.raises(ConfigError, match=f"^{flag.replace('=', ' .')}"):
        parse(flag)


def test_a_missing_config_file_is_named():
    with pytest.raises(ConfigError, match="/nowhere/config: No such file"):
        load_device_config("/nowhere/config")


def test_only_loopback_and_unix_sockets_are_local():
    addresses = ["127.0.0.1:1", "[::1]:1", "localhost:1", "unix:/s", ":1", "0.0.0.0:1", "[::]:1", "example.com:1"]
    assert list(map(is_local, addresses)) == [True] * 4 + [False] * 4
