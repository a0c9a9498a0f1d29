"""Benchmarks through HTTP, against a real API server and kube-scheduler: `python -m tests.benchmarks [PART...]`.

latency     filter and webhook calls, start-up and memory, beside the do-nothing extender (and HAMi, with --hami)
cases       the filter on each feature and vendor, beside a plain NVIDIA pod
extras      each call with tracing and with mutual TLS
stalls      the filter during a scrape, a storm of node updates and a new list, and while thousands of pods wait
garbage     the longest pause of the filter's garbage collector
throughput  pods bound each second through kube-scheduler
claims      pods with claims bound each second, beside kube-scheduler's own allocator
reactions   how soon a waiting pod, a preemptor and competing gangs are bound
queues      how soon cards are reclaimed at 500 nodes, and the filter with 1,000 Queues

Only ratios from one run carry over to another machine.
"""

import argparse

import uvloop

from tests.benchmarks import claims, extras, garbage, latency, queues, reactions, stalls, throughput

PARTS = {
    "latency": latency.beside_others,
    "cases": latency.of_cases,
    "extras": extras.run,
    "stalls": stalls.run,
    "garbage": garbage.run,
    "throughput": throughput.run,
    "claims": claims.run,
    "reactions": reactions.run,
    "queues": queues.run,
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("parts", nargs="*", metavar="PART", help="all by default")
parser.add_argument("--nodes", type=int, default=1000, help="of 8 cards each")
parser.add_argument("--tenants", type=int, default=5, help="pods that run on each node")
parser.add_argument("--waiting", type=int, default=5000, help="pods that fit nowhere, for stalls")
parser.add_argument("--pods", type=int, default=2000, help="waiting at the start, for throughput and claims")
parser.add_argument("--locked", action="store_true", help="for throughput: the nodes' plugins need HAMi's lock")
parser.add_argument("--calls", type=int, default=100)
parser.add_argument("--only", default="", help="a pattern for the names of cases")
parser.add_argument("--hami", metavar="BINARY", help="a HAMi scheduler to measure too")
parser.add_argument("--seed", type=int, default=1)
options = parser.parse_args()
if unknown := set(options.parts) - set(PARTS):
    parser.error(f"there is no part {unknown.pop()}")
options.subjects = ["null", "ours", *(["hami"] if options.hami else [])]
for part in options.parts or PARTS:
    print(f"\n{part}")
    uvloop.run(PARTS[part](options))
