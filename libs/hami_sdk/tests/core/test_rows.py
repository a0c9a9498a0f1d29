import random

from hami_sdk.engine.rows import NO_ROW, RowIndex


def test_rows_are_those_of_a_dict_while_nodes_come_and_go_and_rows_are_reused():
    index, expected, rng = RowIndex(), {}, random.Random(1)
    names, free = [f"node-{number}" for number in range(9000)], list(range(9000, 0, -1))
    for _ in range(4):
        for name in rng.sample(names, 6000):  # so many that some share the low bits of their hashes
            if name in expected:
                index.remove(name)
                free.append(expected.pop(name))
            else:
                expected[name] = free.pop()
                index.add(name, expected[name])
        asked = ["", *names]
        assert index.rows(asked).tolist() == [expected.get(name, NO_ROW) for name in asked]
    assert index.rows([]).tolist() == []
