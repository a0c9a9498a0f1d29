"""A real Prometheus that scrapes what the chart's ServiceMonitors select, and the Grafana dashboard's queries."""

import json
import re
from pathlib import Path

from hami_lab.prometheus import start_prometheus
from tests.deploy.charts import render

_OPERATOR_APIS = [f"--api-versions=monitoring.coreos.com/v1/{kind}" for kind in ("ServiceMonitor", "PrometheusRule")]


def _service_label(key):
    return "__meta_kubernetes_service_label_" + re.sub(r"\W", "_", key)


def _scrape_configs(monitor, kubeconfig):
    """Does what the Prometheus Operator does with the fields that the chart uses."""
    spec, metadata = monitor["spec"], monitor["metadata"]
    assert spec.keys() == {"jobLabel", "selector", "endpoints"}
    wanted = {_service_label(key): value for key, value in spec["selector"]["matchLabels"].items()}
    copied = {
        "job": _service_label(spec["jobLabel"]),
        "namespace": "__meta_kubernetes_namespace",
        "service": "__meta_kubernetes_service_name",
        "pod": "__meta_kubernetes_pod_name",
        "container": "__meta_kubernetes_pod_container_name",
    }
    discovery = {
        "role": "endpoints",
        "kubeconfig_file": str(kubeconfig),
        "namespaces": {"names": [metadata["namespace"]]},
    }
    for number, endpoint in enumerate(spec["endpoints"]):
        assert endpoint.keys() == {"port", "honorLabels"}
        kept = wanted | {"__meta_kubernetes_endpoint_port_name": endpoint["port"]}
        rules = [{"action": "keep", "source_labels": [key], "regex": re.escape(value)} for key, value in kept.items()]
        rules += [{"source_labels": [source], "target_label": label} for label, source in copied.items()]
        yield {
            "job_name": f"{metadata['name']}/{number}",
            "honor_labels": endpoint["honorLabels"],
            "kubernetes_sd_configs": [discovery],
            "relabel_configs": rules,
        }


async def monitor_release(release):
    """Starts Prometheus with the chart's ServiceMonitors and rules."""
    cluster = release.cluster
    objects = await render(release.values | {"prometheus": {"enabled": True}}, *_OPERATOR_APIS)
    jobs, rule_files = [], []
    for (kind, name), each in objects.items():
        if kind == "ServiceMonitor":
            jobs += _scrape_configs(each, cluster.kubeconfig)
        elif kind == "PrometheusRule":
            rule_files.append(cluster.write(f"{name}.yaml", each["spec"]))
    return await start_prometheus(cluster, scrape_configs=jobs, rule_files=rule_files)


def dashboard_queries(node):
    """Returns them as Grafana sends them when that node is chosen."""
    dashboard = json.loads(Path("deploy/charts/hami/files/dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    for variable in dashboard["templating"]["list"]:
        if listed := re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]):
            queries.append(f'{listed[1]}{{{listed[2]}!=""}}')
    return [query.replace("$__rate_interval", "1m").replace("$node", node) for query in queries]
