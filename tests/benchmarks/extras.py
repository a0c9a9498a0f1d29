"""What tracing and mutual TLS add to each call."""

import asyncio
import random
import ssl
from time import perf_counter

import msgspec

from hami_lab.cluster import open_cluster
from hami_sdk.proto.scheduler_pb2 import CheckQuotaRequest
from hami_sdk.service import rpc
from hami_sdk.service.scheduler_client import SchedulerClient
from hami_sdk.service.tls import MutualTls
from tests.benchmarks import cases
from tests.benchmarks.fleet import create_fleet, storable
from tests.benchmarks.latency import milliseconds, report, review_of
from tests.benchmarks.subjects import in_parallel, running, timed_posts
from tests.support.certificates import issue_all
from tests.support.collector import collecting


async def _quota_checks(address, mtls, pods):
    results = []
    async with rpc.connect(address, mtls) as channel:
        client = SchedulerClient(channel, 10)
        for pod in pods:
            request, began = CheckQuotaRequest(pod=msgspec.json.encode(pod)), perf_counter()
            reply = await client.check_quota(request)
            results.append((perf_counter() - began, reply))
    return results


async def _time_calls(subject, pods, names, certificates):
    trust = ssl.create_default_context(cafile=subject.filter.cluster.cert_file)
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the lab's certificate is its own CA
    if certificates:
        trust.load_cert_chain(certificates / "kube-scheduler/tls.crt", certificates / "kube-scheduler/tls.key")
    calls = [{"Pod": pod, "NodeNames": names} for pod in pods]
    filters = await timed_posts(f"{subject.filter.url}/filter", calls, trust)
    calls = [
        {"PodName": meta["name"], "PodNamespace": "default", "PodUID": meta["uid"], "Node": reply["NodeNames"][0]}
        for meta, (_, reply) in zip((pod["metadata"] for pod in pods), filters, strict=True)
    ]
    binds = await timed_posts(f"{subject.binder.url}/bind", calls, trust)
    assert not any(reply["Error"] for _, reply in binds), binds[0][1]
    reviews = await timed_posts(f"{subject.webhook.url}/webhook", map(review_of, pods), trust)
    checks = await _quota_checks(subject.grpc, certificates and MutualTls(str(certificates / "webhook")), pods)
    return {"filter": filters, "bind": binds, "webhook": reviews, "CheckQuota, over gRPC": checks}


async def run(options):
    plain = {}
    async with open_cluster() as cluster, collecting(address := cluster.address()) as collector:
        names = await create_fleet(cluster, options)
        issue_all(certificates := cluster.folder / "certificates")
        tracing = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{address}", "OTEL_BSP_SCHEDULE_DELAY": "200"}
        for title, env, mtls in ("plain", {}, None), ("tracing", tracing, None), ("mutual TLS", {}, certificates):
            rng = random.Random(options.seed)
            pods = [storable(cases.CASES["fits"].probe(rng)) for _ in range(options.calls)]
            pods = await in_parallel(cluster.create, pods)
            async with running(cluster, "ours", env=env, certificates=mtls) as subject:
                await asyncio.sleep(2)
                print(f"  {title}")
                for call, results in (await _time_calls(subject, pods, names, mtls)).items():
                    times = milliseconds(results)
                    report(call, times, plain.setdefault(call, times[0]), "plain")
            await in_parallel(cluster.delete_pods, [pod["metadata"]["name"] for pod in pods])
        assert collector.services, "no span was sent"
