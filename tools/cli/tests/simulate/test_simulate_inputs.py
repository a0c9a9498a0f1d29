"""The files and flags of `hami simulate`, as people write them."""

import pytest

from hami_sdk.model.errors import HamiError
from tests.support.builders import gpu
from tests.support.simulation import NODES, ONE_CARD, PODS, SHEET, column, node, pod


def test_a_non_breaking_space_in_a_model_is_a_space(simulate):
    result = simulate(NODES + "a,8000,32768,1,Tesla\xa0T4\n", PODS + "p,1,1,1,100,Tesla T4,0,\n")
    assert column(result, "node") == ["a"]


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + SHEET.replace("\n", "\r\n").encode(),
        SHEET.replace(",", "\t").encode("utf-16"),
        "sep=;\n" + SHEET.replace(",", ";").replace("4000", "4000,00"),
        "My pods,,\n\n" + SHEET.upper().replace("P,", "p,").replace("Q,", "q,") + ",,,,\n\n",
        SHEET.replace("16384", '"16,384"').replace("4000", "4.0E+03").replace("\n", ",\r"),
    ],
    ids=["bom and crlf", "unicode text", "semicolons", "title and blank rows", "formatted numbers"],
)
def test_a_sheet_as_a_spreadsheet_saves_it_gives_the_same_result(simulate, saved):
    assert simulate(ONE_CARD, saved) == simulate(ONE_CARD, SHEET)


@pytest.mark.parametrize(
    ("nodes", "workload", "message"),
    [
        (ONE_CARD, SHEET + "\nr,lots,1,1,1,,0,1", "workload.csv, line 5, column cpu_milli: 'lots' is not a number"),
        (
            ONE_CARD,
            SHEET + "r,1,1,1,1001,,0,1",
            "line 4, column gpu_milli: '1001' is not a whole number from 1 to 1000",
        ),
        (ONE_CARD, SHEET + "r,1,1", "line 4, column num_gpu: an empty cell"),
        (ONE_CARD, SHEET + "r,4.000,1,1,1,,0,1", "column cpu_milli: '4.000' is ambiguous"),
        (ONE_CARD, SHEET + "r,1,1,1,1,,9,1", "column deletion_time: '1' is before creation_time"),
        (ONE_CARD, SHEET + "r,1,1,1,1,,0,1,x", "line 4, column 9: the header has no such column"),
        (ONE_CARD, SHEET + '"r,1,1,1,1,,0,1\n', "line 4: unexpected end of data"),
        (ONE_CARD, SHEET.encode() + b"\xe9", "line 4: not UTF-8"),
        (ONE_CARD, SHEET.replace("num_gpu", "gpus"), "line 1: the header lacks the column num_gpu"),
        (ONE_CARD, PODS, "there are no pods to place"),
        (ONE_CARD + "a,1,1,1,T4", SHEET, "nodes.csv, line 3, column sn: 'a' must be a name that no other node has"),
        (NODES + "a,1,1,0,", SHEET, "none of its 1 nodes has a usable card"),
        (ONE_CARD, [pod({"cpu": "lots"}, name="p")], "workload.yaml: Pod p: cpu, memory or pods: 'lots'"),
        (ONE_CARD, [pod({}, at="soon")], "hami.io/simulate-arrival is 'soon'"),
    ],
)
def test_bad_input_is_named(simulate, nodes, workload, message):
    with pytest.raises(HamiError) as raised:
        simulate(nodes, workload)
    assert message in str(raised.value)


@pytest.mark.parametrize("policy", ["fastest", "binpack/", "binpack/tight"])
def test_an_unknown_policy_is_refused(simulate, policy):
    with pytest.raises(HamiError, match="write least-waste or NODE/CARD"):
        simulate(ONE_CARD, SHEET, policies=[policy])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--add-nodes=1"], "give both"),
        (["--add-nodes=5001", "--like=a"], "from 1 to 5000"),
        (["--add-nodes=1", "--like=aa"], "did you mean a?"),
        (["--html=nowhere/report.html"], "a folder that exists"),
    ],
)
def test_wrong_flags_are_named(simulate, flags, message):
    with pytest.raises(HamiError, match=message):
        simulate(ONE_CARD, SHEET, *flags)


TWO_NODES = NODES + "a,8000,32768,1,T4\nb,8000,32768,2,T4\n"


@pytest.mark.parametrize("row", ["Total,16000,65536,3,", "GRAND TOTAL:,,,3,", "total,16000,65536,3,T4", "Summe,1,1,9,"])
def test_a_row_of_totals_is_left_out(simulate, row):
    assert simulate(TWO_NODES + row, SHEET)["cards"] == 3


def test_a_row_that_sums_up_the_others_is_a_node_only_if_it_looks_like_one(simulate):
    assert simulate(TWO_NODES + "c,16000,65536,3,T4", SHEET)["cards"] == 6
    with pytest.raises(HamiError, match="line 4, column sn: 'Yhteensä' is in a row that sums up"):
        simulate(TWO_NODES + "Yhteensä,16000,65536,3,", SHEET)


def test_the_inventory_of_an_earlier_release_is_read(simulate):
    inventory = {"hami.io/node-nvidia-register": "GPU-1,10,15360,100,T4,0,true:GPU-2,10,15360,100,T4,0,true:"}
    [cards] = column(simulate([node("a", annotations=inventory)], [pod(gpu(2))]), "cards")
    assert sorted(cards) == [0, 1]
