"""`hami report` and `hami advise`, on a real Prometheus that starts with two days of history."""

import csv
import io
import json
import re
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from functools import cache
from pathlib import Path

import pytest
import pytest_asyncio
import yaml

from hami_lab.prometheus import start_prometheus
from hami_lab.promtool import why_no_promtool
from hami_lab.workspace import Workspace
from hami_sdk.wire import usage_metrics as names
from hami_sdk.wire.lock import rfc3339
from tests.insight.lab import hami

pytestmark = pytest.mark.asyncio(loop_scope="module")

MIB, SECONDS_BETWEEN_SCRAPES, HOURS = 2**20, 120, 48
OUTAGE = (20, 22)  # Nothing was scraped between these hours.
FORMULA = '=HYPERLINK("http://x")/a'


@cache
def start_of_history():
    """The history ends when it is first needed, which may be long after the tests were collected."""
    return int(time.time()) - HOURS * 3600


def at(hour):
    return rfc3339(start_of_history() + hour * 3600)


class History:
    """What the filters and the agents would have served. All times are in hours since the start."""

    def __init__(self):
        self._lines = defaultdict(list)

    def add(self, metric, labels, start, end, value):
        pairs = ",".join(f"{name}={json.dumps(str(text))}" for name, text in labels.items())
        for second in range(0, HOURS * 3600 + 1, SECONDS_BETWEEN_SCRAPES):
            if start <= (hour := second / 3600) <= end and not OUTAGE[0] < hour < OUTAGE[1]:
                self._lines[metric].append(f"{metric}{{{pairs}}} {value(hour)} {start_of_history() + second}\n")

    def book(self, uid, cards, start, end, scraped=None, **labels):
        """The lead changes hands at hour 10, and for a moment both filters serve the pod."""
        labels = {"team": "", "namespace": uid, "workload": f"Deployment/{uid}", "model": "NVIDIA A10"} | labels
        labels |= {"pod_uid": uid, "cards": cards, "since": start_of_history() + round(start * 3600)}
        first, last = scraped or (start, end + 1 / 6)
        for instance, own in {"a": (first, min(last, 10.1)), "b": (max(first, 10), last)}.items():
            self.add(
                names.BOOKED, labels | {"instance": instance}, *own, lambda h: cards * (min(h, end) - start) * 3600
            )

    def work(self, uid, busy, start, end):
        labels = {"pod_uid": uid, "since": start_of_history() + round(start * 3600)}
        self.add(names.USED, labels, start, end, lambda hour: busy * (hour - start) * 3600)

    def container(self, uid, start, memory, busy, namespace=None):
        """It has a share of 20,000 MiB and 100 cores. Its Prometheus job does not honour labels."""
        labels = {"namespace": "hami-system", "exported_namespace": namespace or uid, "container": "node-agent"}
        labels |= {"exported_container": "main", "pod_uid": uid, "device_uuid": "GPU-a"}
        self.add(names.MEMORY, labels, start, HOURS, lambda hour: memory(hour) * MIB)
        self.add(names.BUSY, labels, start, HOURS, busy)
        self.add(names.SHARE_MEMORY, labels, start, HOURS, lambda _: 20_000 * MIB)
        self.add(names.SHARE_CORES, labels, start, HOURS, lambda _: 1)

    def text(self):
        return "".join(line for lines in self._lines.values() for line in lines) + "# EOF\n"


def two_days():
    history = History()
    history.add(names.ACCOUNTED_PODS, {}, 0, HOURS, lambda _: 1)
    history.book("steady", 0.5, -100, HOURS, team="serving", model="NVIDIA H100 80GB HBM3")
    history.work("steady", 0.25, -100, 30), history.work("steady", 0.25, 30, HOURS)  # Its agent restarts.
    history.book("brief", 8, 5.001, 5.011, team="research", workload=FORMULA, namespace="1e5")
    for team, scraped in ("research", (1, 4)), ("serving", (4.01, 6)), ("research", (6.01, 9.2)):
        history.book("moved", 1, 1, 9, scraped, team=team, model="NVIDIA A100-SXM4-40GB")

    claim = {"namespace": "shared", "claim_uid": "c1"}
    history.book("first", 1, 13, 15, **claim), history.book("second", 1, 14, 17, **claim)
    history.book("first", 0.25, 13, 15, namespace="shared")  # It has a share of its own beside the claim.
    history.book("with-the-claim-anew", 1, 18, 19, **claim)
    for uid in "sharing-1", "sharing-2":
        history.book(uid, 0.5, 47, HOURS, namespace="shared", claim_uid="c2")

    sizing = {"model": "T4", "namespace": "sizing"}
    for uid in "oversized-1", "oversized-2":
        history.book(uid, 1, 24, HOURS, workload="Deployment/oversized", **sizing)
        history.container(uid, 24, lambda hour: 5000 - 2000 * (hour % 2 < 1), lambda h: 0.2 * (h % 2 < 1), "sizing")
    for uid, start, memory, busy in [
        ("leaking", 24, lambda hour: 100 * hour, lambda _: 0.2),
        ("rising", 24, lambda _: 1000, lambda hour: 0.05 if hour < 44 else 0.3),
        ("young", 46, lambda _: 1000, lambda _: 0.2),
        ("sharing", 24, lambda _: 5000, lambda _: 0.1),
        ("fitting", 24, lambda _: 18_000, lambda _: 0.9),
    ]:
        history.book(uid, 1, start, HOURS, **sizing)
        history.container(uid, start, memory, busy, "sizing")
    labels = {"pod_uid": "sharing", "namespace": "sizing", "container": "main"}
    history.add(names.SHARE_CONTAINERS, labels, 30, 31, lambda _: 3)
    history.work("young", 0.2, 46, HOURS)
    history.add(names.IDLE, {"pod_uid": "leaking"}, 47, HOURS, lambda _: 4000)
    return history.text()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def prometheus():
    if why_not := why_no_promtool():
        pytest.skip(why_not)
    rules = Path("deploy/charts/hami/files/recording-rules.yaml").resolve()
    async with AsyncExitStack() as resources:
        yield await start_prometheus(Workspace(resources), history=two_days(), rule_files=[rules])


async def ask(prometheus, *arguments, **options):
    return await hami("", *arguments, f"--prometheus={prometheus.url}", **options)


async def report(prometheus, since, until, *flags):
    return json.loads(await ask(prometheus, "report", f"--since={at(since)}", f"--until={at(until)}", "--json", *flags))


async def test_hours_are_exact_across_a_failover_an_outage_and_a_restart_and_periods_add_up(prometheus):
    for since, until, has_gap in (0, 21, True), (21, 47, True), (9.5, 10.5, False):
        result = await report(prometheus, since, until, "--namespace=steady")
        (row,) = result["items"]
        assert (row["team"], row["booked_hours"]) == ("serving", pytest.approx(0.5 * (until - since)))
        assert bool(result["gaps"]) == has_gap == any("Prometheus has nothing" in note for note in result["notes"])
    whole = (await report(prometheus, 1, 47, "--namespace=steady"))["total"]
    assert (whole["used_hours"], whole["used_percent"]) == (pytest.approx(11.5), 50)


async def test_a_pod_between_two_scrapes_counts_and_one_that_changes_team_is_split(prometheus):
    result = await report(prometheus, 0, 12, "--by=team,model", "--price=A100=2", "--price=h100=4", "--price=A1=9")
    rows = {
        (row["team"], row["model"]): (row["booked_hours"], row["used_hours"], row["cost"]) for row in result["items"]
    }
    assert rows == {
        ("research", "NVIDIA A10"): (pytest.approx(0.08, abs=0.002), None, None),
        # A change of team counts from the last scrape before it.
        ("research", "NVIDIA A100-SXM4-40GB"): pytest.approx((6, None, 12), abs=0.1),
        ("serving", "NVIDIA A100-SXM4-40GB"): pytest.approx((2, None, 4), abs=0.1),
        ("serving", "NVIDIA H100 80GB HBM3"): (6, 3, 24),
    }
    assert result["total"]["cost"] is None
    assert result["notes"][1:] == [
        "Use is known for 43% of the booked hours. It comes from the node agents' metrics.",
        "No --price covers NVIDIA A10, so the rows with those cards have no cost.",
    ]


async def test_a_claim_that_pods_share_is_billed_once_and_divided_between_them(prometheus):
    rows = (await report(prometheus, 0, 47, "--namespace=shared", "--by=workload"))["items"]
    assert [row["booked_hours"] for row in rows] == [1.5 + 0.5, 2.5, 1]


async def test_names_stay_text_in_a_spreadsheet(prometheus):
    text = await ask(prometheus, "report", "--since=100d", "--by=namespace,workload", "--price=1", "-o", "csv")
    first, second, *_ = csv.DictReader(io.StringIO(text))
    assert (first["namespace"], first["workload"], first["cost"], first["used_hours"]) == (
        "'1e5",
        f"'{FORMULA}",
        "0.08",
        "",
    )
    assert second["namespace"] == "moved"


async def test_advice_comes_with_its_window_saving_and_risk_or_is_withheld(prometheus):
    result = json.loads(await ask(prometheus, "advise", "--json"))
    first, *others = result["items"]
    assert first == {
        "namespace": "sizing",
        "workload": "Deployment/oversized",
        "container": "main",
        "running": 2,
        "withheld": "",
        "observed_seconds": pytest.approx(24 * 3600, abs=1800),
        "memory": 20_000,
        "peak_memory": 5000,
        "advised_memory": 7168,
        "saved_memory": 2 * 12_832,
        "cores": 100,
        "busy_p95": 20,
        "advised_cores": 25,
        "saved_cores": 2 * 75,
    }
    assert {each["workload"]: (each["withheld"], each["advised_memory"], each["advised_cores"]) for each in others} == {
        "Deployment/fitting": ("", None, None),
        "Deployment/leaking": ("its memory is still growing", None, None),
        "Deployment/rising": ("its work is still growing", None, None),
        "Deployment/sharing": ("it shares its claim with other containers", None, None),
        "Deployment/young": ("the record is shorter than 6h", None, None),
    }
    text = await ask(prometheus, "advise", notes=True)
    assert "ask for 7,168 MiB and 25 cores, which saves 25,664 MiB and 150 cores" in text
    assert result["risk"] in text


async def test_the_recording_rules_give_the_cards_that_are_booked_used_and_idle(prometheus):
    (group,) = yaml.safe_load(Path("deploy/charts/hami/files/recording-rules.yaml").read_text())["groups"]
    by_claim, by_pod, *rules = group["rules"]
    found = {}

    def with_its_selector(use):
        return f"({by_claim['expr'].replace(names.BOOKED, names.BOOKED + (use[1] or ''))})"

    for rule in rules:  # They are worked out for the end of the history, which the running rules have left behind.
        query = rule["expr"].replace(by_pod["record"], f"({by_pod['expr']})")
        query = re.sub(rf"{by_claim['record']}({{.*?}})?", with_its_selector, query)
        series = await prometheus.query(f"last_over_time(({query})[1s:1s] @ {start_of_history() + HOURS * 3600})")
        found[rule["record"]] = {labels["workload"].partition("/")[2]: round(value, 2) for labels, value in series}
    assert found == {
        "workload:hami_booked_cards:rate5m": {"steady": 0.5, "oversized": 2, "sharing-1": 0.25, "sharing-2": 0.25}
        | dict.fromkeys(("leaking", "rising", "young", "fitting", "sharing"), 1),
        "workload:hami_used_cards:rate5m": {"steady": 0.25, "young": 0.2},
        "workload:hami_idle_cards:1h": {"leaking": 1},
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--since=yesterday"], "--since 'yesterday': write it as in 2027-01-31"),
        (["--month=2099-01"], "has not begun"),
        (["--month=2020-12"], "does it scrape the scheduler filter"),
        (['--match=cluster=a"} or vector(1) #'], "does it scrape the scheduler filter"),
        (["--price=H100=3,50"], "with a point and no currency"),
        (["--price==3"], "write it as in H100=3.50"),
        (["--by=user"], "choose from team, namespace, workload, model"),
    ],
)
async def test_a_mistake_is_named(prometheus, flags, message):
    assert message in await ask(prometheus, "report", *flags, status=2)


async def test_an_address_that_is_no_prometheus_is_named_without_its_password(prometheus):
    wrong = prometheus.url.replace("//", "//me:secret@") + "/grafana"
    message = await hami("", "report", f"--prometheus={wrong}", status=2)
    assert (
        message == f"hami: {prometheus.url}/grafana answered a query with HTTP 404 and no result; is that Prometheus?\n"
    )
