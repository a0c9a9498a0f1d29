import pytest

from tests.soak.soak import run


@pytest.mark.timeout(600)
async def test_nothing_is_booked_twice_or_lost_while_programs_are_killed_and_paused():
    soak = await run(pods=200, upsets=6, seed=0, with_claims=True, with_moves=True)

    assert soak.judge.violations == []
    assert soak.upsets.done.total() == 6
    assert soak.judge.counts["pods bound"] > 50
    assert soak.judge.counts["of them after a refusal"], "no card was ever contended"
