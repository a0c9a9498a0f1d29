"""Who may call what on the filter under mutual TLS."""

from hami_sdk.service.callers import FILTER, KUBE_SCHEDULER, CallerPolicy

RESERVE = "reserve cards"  # A caller of POST /filter that lacks this permission can only simulate.

CALLERS = CallerPolicy(
    {
        KUBE_SCHEDULER: ["/filter", RESERVE, "/preempt"],
        "hami-autoscaler": ["/filter"],
        "hami-webhook": ["/hami.v1.Scheduler/CheckQuota"],
        "hami-binder": ["/hami.v1.Scheduler/Claim", "/hami.v1.Scheduler/Abandon"],
        "hami-node-agent": ["/hami.v1.UsageReports/ReportUsage"],
        "hami-reader": ["/hami.v1.Scheduler/CheckQuota", "/hami.v1.Insight/*"],
        FILTER: ["/hami.v1.*"],  # A standby forwards calls to the leader.
    }
)
