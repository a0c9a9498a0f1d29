from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hami_sdk.model.errors import WireError
from hami_sdk.wire.inventory import CardRecord, decode_json_inventory, decode_text_inventory, encode_json
from hami_sdk.wire.inventory import encode_text_inventory as encode_text
from hami_sdk.wire.lock import NodeLock
from hami_sdk.wire.mig import decode_mig_allocations
from hami_sdk.wire.slots import Share, decode_slots, encode_slots

seeded = settings(derandomize=True, max_examples=200, database=None, deadline=None)
amounts = st.integers(0, 2**31 - 1)
words = st.text("abcGPU-0/ ", min_size=1, max_size=8)


def test_a_slot_list_has_a_slot_for_every_container():
    a, b = Share("GPU-a", "NVIDIA", 3000, 30), Share("GPU-b", "NVIDIA", 3000, 30)
    assert encode_slots([[], [a, b], [], [a]]) == ";GPU-a,NVIDIA,3000,30:GPU-b,NVIDIA,3000,30:;;GPU-a,NVIDIA,3000,30:;"


@seeded
@given(st.lists(st.lists(st.builds(Share, words, words, amounts, amounts), max_size=3), max_size=4))
def test_slot_lists_round_trip(slots):
    assert decode_slots(encode_slots(slots)) == slots


def test_extra_fields_and_stray_pieces_of_a_slot_list_are_ignored():
    assert decode_slots("junk:a,NVIDIA,1,2,more:;;") == [[Share("a", "NVIDIA", 1, 2)], []]


@pytest.mark.parametrize("text", ["a,NVIDIA,1:;", "a,NVIDIA,-1,0:;", "a,NVIDIA,1k,0:;", "a,NVIDIA,2147483648,0:;"])
def test_a_share_with_a_bad_amount_is_unreadable(text):
    with pytest.raises(WireError):
        decode_slots(text)


def test_a_json_inventory_leaves_out_zeros_so_a_card_without_health_is_unhealthy():
    text = '[{"id":"GPU-a","count":10,"devmem":40960,"devcore":100,"type":"NVIDIA A100","mode":"hami-core"}]'
    (card,) = decode_json_inventory(text)
    assert (card.healthy, card.index, card.memory) == (False, 0, 40960)
    assert encode_json([card]) == text


def test_a_text_inventory_has_seven_or_nine_fields():
    long, short = decode_text_inventory("DCU-0,4,32768,100,DCU-K100,1,true,3,hami:DCU-1,4,32768,100,DCU-K100,0,false:")
    assert long == CardRecord("DCU-0", 3, 4, 32768, 100, "DCU-K100", 1, "hami", healthy=True)
    assert (short.index, short.mode, short.healthy) == (0, "hami-core", False)
    assert decode_text_inventory(encode_text([long, short])) == [long, short]


@pytest.mark.parametrize(
    "text", ["a,4,1,100,t,0,true", "a,4,1,100,t,0,true,0:", "a,4,1,100,t,0,true,-1,m:", "a,x,1,1,t,0,true:"]
)
def test_one_bad_record_voids_a_text_inventory(text):
    with pytest.raises(WireError):
        decode_text_inventory(text)


def test_a_lock_names_its_pod_or_is_a_bare_time_in_any_zone():
    assert NodeLock(1787300439, "team-a", "train-0").encode() == "2026-08-21T08:20:39Z,team-a,train-0"
    assert NodeLock.decode("2026-08-21T16:20:39+08:00") == NodeLock(1787300439)


@pytest.mark.parametrize(
    "entries",
    [
        '[{"containerIndex":-1,"deviceIndex":0,"gpuUUID":"a","profile":"1g.5gb","placement":{"start":0,"size":1}}]',
        '[{"containerIndex":0,"deviceIndex":0,"gpuUUID":"a","profile":"1g.5gb","placement":{"start":0,"size":0}}]',
        '[{"containerIndex":0,"deviceIndex":0,"gpuUUID":"a","profile":"p","placement":{"start":0,"size":1},"migUUID":"m"}]',
    ],
)
def test_a_malformed_mig_record_is_unreadable(entries):
    with pytest.raises(WireError):
        decode_mig_allocations(entries)


@seeded
@given(st.text('[]{}":,;-0123456789idZT +²e.', max_size=40))
@pytest.mark.parametrize(
    "decode", [decode_slots, decode_json_inventory, decode_text_inventory, decode_mig_allocations, NodeLock.decode]
)
def test_no_text_makes_a_reader_fail_in_any_other_way(decode, text):
    with suppress(WireError):
        assert decode(text) is not None
