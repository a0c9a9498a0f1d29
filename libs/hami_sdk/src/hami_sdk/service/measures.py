"""The one latency metric that every service keeps for its calls."""

from time import perf_counter

from prometheus_client import CollectorRegistry, Histogram

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)


class CallLatency:
    """The histogram of how long a service takes to answer each kind of call."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._seconds = Histogram(
            "hami_call_duration_seconds",
            "Time to answer, by call and outcome.",
            ["call", "outcome"],
            buckets=_BUCKETS,
            registry=registry,
        )

    def measure(self, call: str) -> "_Measurement":
        """Times a `with` block. The outcome is `ok` unless the block sets another, or `error` if it raises."""
        return _Measurement(self._seconds, call)


class _Measurement:
    __slots__ = ("_began", "_call", "_seconds", "outcome")

    def __init__(self, seconds: Histogram, call: str) -> None:
        self._seconds, self._call, self._began, self.outcome = seconds, call, perf_counter(), "ok"

    def __enter__(self) -> "_Measurement":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._seconds.labels(self._call, "error" if failure else self.outcome).observe(perf_counter() - self._began)
