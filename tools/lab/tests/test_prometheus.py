"""The lab's Prometheus."""

import time
from contextlib import AsyncExitStack

import pytest

from hami_lab.errors import LabError
from hami_lab.prometheus import start_prometheus
from hami_lab.promtool import why_no_promtool
from hami_lab.workspace import Workspace


@pytest.mark.skipif(bool(why_no_promtool()), reason=why_no_promtool() or "")
async def test_it_starts_with_its_history_and_names_a_bad_query():
    async with AsyncExitStack() as resources:
        history = f'# TYPE cards gauge\ncards{{node="n1"}} 8 {int(time.time()) - 7200}\n# EOF\n'
        prometheus = await start_prometheus(Workspace(resources), history=history)

        assert await prometheus.query("max_over_time(cards[3h])") == [({"node": "n1"}, 8)]
        with pytest.raises(LabError, match="parse error"):
            await prometheus.query("cards{")
