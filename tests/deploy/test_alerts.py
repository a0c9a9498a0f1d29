"""The chart's alert rules and the dashboard's queries, as Prometheus' own `promtool` evaluates them."""

import json
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

from hami_lab.process import run
from hami_lab.promtool import fetch_promtool, why_no_promtool
from tests.deploy.charts import CHARTS, render

FILES = Path(CHARTS, "hami/files").resolve()
RULES = {rule["alert"]: rule for rule in yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"][0]["rules"]}
CARD = 'node="n1",device_uuid="GPU-a"'
CALLS = "hami_call_duration_seconds"
GONE = "stale _x120"  # The series ends here.
# Each series has one value a minute, in promtool's notation: `1x120` stays 1, and `0+60x120` grows by 60.
HEALTHY = {
    **{f'up{{job="hami-{service}"}}': "1x120" for service in ("webhook", "binder", "certifier")},
    'hami_leader{pod="a"}': "1x120",
    'hami_leader{pod="b"}': "0x120",
    'hami_kube_scheduler_lease_held{pod="a"}': "1x120",
    'hami_kube_scheduler_lease_held{pod="b"}': "1x120",
    'hami_unattended_pods{pod="a"}': "0x120",
    'hami_unattended_pods{pod="b"}': "0x120",
    f'{CALLS}_count{{call="bind",outcome="ok"}}': "0+60x120",
    f'{CALLS}_count{{call="bind",outcome="error"}}': "0+6x120",
    f'{CALLS}_bucket{{call="filter",le="0.1"}}': "0+600x120",
    f'{CALLS}_bucket{{call="filter",le="1"}}': "0+600x120",
    f'{CALLS}_bucket{{call="filter",le="+Inf"}}': "0+600x120",
    f"hami_node_gpu_memory_allocated_ratio{{{CARD}}}": "1x120",
    f"hami_gpu_shared_count{{{CARD}}}": "2x120",
    'kube_node_info{node="n1"}': "1x120",
    'hami_certificate_expiry_timestamp_seconds{secret="tls"}': f"{30 * 86400}x120",
}
LEASE_LOST = {f'hami_kube_scheduler_lease_held{{pod="{pod}"}}': "1x9 0x110" for pod in "ab"}
NO_LEASE = {f'hami_kube_scheduler_lease_held{{pod="{pod}"}}': GONE for pod in "ab"}
UNATTENDED = {'hami_unattended_pods{pod="a"}': "0x9 3x110"}
UNBOOKED, SHORTFALL = f"hami_gpu_unbooked_memory_bytes{{{CARD}}}", f"hami_gpu_memory_shortfall_bytes{{{CARD}}}"


class Case(NamedTuple):
    """What differs from HEALTHY, and the only alert that then fires at that minute. No alert fires before it."""

    series: dict
    alert: str = ""
    minute: int = 100


CASES = {
    "all is well": Case({}),
    "no webhook answers": Case({'up{job="hami-webhook"}': "1x9 0x110"}, "HamiWebhookDown", 12),
    "the webhook is scaled to 0": Case({'up{job="hami-webhook"}': f"1x9 {GONE}"}, "HamiWebhookDown", 12),
    "no filter leads": Case({'hami_leader{pod="a"}': "1x9 0x110"}, "HamiNoLeader", 12),
    "the lead changes hands": Case({'hami_leader{pod="a"}': "1x9 0x110", 'hami_leader{pod="b"}': "0x10 1x110"}),
    "kube-scheduler is scaled to 0": Case(LEASE_LOST, "HamiKubeSchedulerDown", 12),
    "it is scaled to 0, and pods wait": Case(LEASE_LOST | UNATTENDED, "HamiKubeSchedulerDown", 12),
    "one filter cannot see its Lease": Case({'hami_kube_scheduler_lease_held{pod="b"}': "1x9 0x110"}),
    "it holds its Lease, and tries no pod": Case(UNATTENDED, "HamiPodsUnattended", 12),
    "it has no Lease, and tries no pod": Case(NO_LEASE | UNATTENDED, "HamiPodsUnattended", 12),
    "it has no Lease, and works": Case(NO_LEASE),
    "it restarts": Case({'hami_unattended_pods{pod="a"}': "0x9 3 0x110"}),
    "no binder answers": Case({'up{job="hami-binder"}': "1x9 0x110"}, "HamiBindsFailing", 20),
    "half the binds fail": Case({f'{CALLS}_count{{call="bind",outcome="error"}}': "0+60x120"}, "HamiBindsFailing", 11),
    "the filter is slow": Case({f'{CALLS}_bucket{{call="filter",le="0.1"}}': "0+300x120"}, "HamiFilterSlow", 16),
    "a card is overbooked": Case(
        {f"hami_node_gpu_memory_allocated_ratio{{{CARD}}}": "1x9 1.5x110"}, "HamiCardOverbooked", 15
    ),
    "a card is unhealthy": Case({f"hami_gpu_unhealthy{{{CARD}}}": "_x10 1x110"}, "HamiCardUnhealthy", 15),
    "a card recovers from an XID": Case({f"hami_gpu_unhealthy{{{CARD}}}": f"_x10 1x2 {GONE}"}),
    "a node is closed": Case({'hami_node_closed{node="n1",vendor="NVIDIA"}': "_x10 1x110"}, "HamiNodeClosed", 20),
    "a node withdraws its cards": Case({f"hami_gpu_shared_count{{{CARD}}}": f"2x9 {GONE}"}, "HamiNodeClosed", 20),
    "a node is deleted": Case(
        {f"hami_gpu_shared_count{{{CARD}}}": f"2x9 {GONE}", 'kube_node_info{node="n1"}': f"1x9 {GONE}"}
    ),
    "a foreign process has memory": Case({UNBOOKED: f"_x10 {2**32}x110"}, "HamiUnbookedMemory", 40),
    "a pod is a little over its share": Case({UNBOOKED: f"{2**29}x120"}),
    "a neighbour cannot get its share": Case(
        {UNBOOKED: f"_x10 {2**32}x110", SHORTFALL: f"_x10 {2**30}x110"}, "HamiShareAtRisk", 15
    ),
    "the pod that took it is evicted": Case({UNBOOKED: f"_x10 {2**32} {GONE}", SHORTFALL: f"_x10 {2**30} {GONE}"}),
    "a certificate ends in a day": Case(
        {'hami_certificate_expiry_timestamp_seconds{secret="tls"}': "86400x120"}, "HamiCertificateNotRenewed", 60
    ),
    "the certifier is down": Case({'up{job="hami-certifier"}': "1x9 0x110"}, "HamiCertificateNotRenewed", 70),
}


@pytest.fixture
async def promtool():
    if why_not := why_no_promtool():
        pytest.skip(why_not)
    return await fetch_promtool()


def unit_test_of(case):
    def expect(query, minute, alert):
        samples = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
        return {"expr": f"count by (alertname) ({query})", "eval_time": f"{minute}m", "exp_samples": samples}

    firing = 'ALERTS{alertstate="firing"}'
    return {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in (HEALTHY | case.series).items()],
        "promql_expr_test": [
            expect(f"max_over_time({firing}[3h])", case.minute - 1, ""),
            expect(firing, case.minute, case.alert),
        ],
    }


@pytest.mark.parametrize("name", CASES)
async def test_the_right_alert_fires_at_the_right_time(promtool, tmp_path, name):
    file = tmp_path / "test.yaml"
    file.write_text(json.dumps({"rule_files": [str(FILES / "alerts.yaml")], "tests": [unit_test_of(CASES[name])]}))

    assert "SUCCESS" in await run(promtool, "test", "rules", file)


def test_every_alert_has_a_case():
    assert {case.alert for case in CASES.values()} == {"", *RULES}


async def test_the_rendered_rules_and_the_dashboards_queries_are_valid(promtool, tmp_path):
    objects = await render({"prometheus": {"enabled": True}}, "--api-versions=monitoring.coreos.com/v1/PrometheusRule")
    rules = objects["PrometheusRule", "hami-alerts"]["spec"]
    panels = json.loads((FILES / "dashboard.json").read_text())["panels"]
    queries = [target["expr"].replace("$__rate_interval", "5m") for panel in panels for target in panel["targets"]]
    records = [{"record": f"panel_{number}", "expr": query} for number, query in enumerate(queries)]
    rules["groups"].append({"name": "dashboard", "rules": records})
    (file := tmp_path / "rules.yaml").write_text(json.dumps(rules))

    assert f"SUCCESS: {len(RULES) + len(queries)} rules" in await run(promtool, "check", "rules", file)
