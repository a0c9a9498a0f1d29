"""One trace for each pod. Its context travels as a W3C `traceparent`, in a pod annotation and in gRPC metadata.

Tracing is on when an OTLP endpoint is set in the standard `OTEL_*` variables. Otherwise the SDK is not even imported.
"""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

_propagator = TraceContextTextMapPropagator()
_tracer: trace.Tracer | None = None
_NO_SPAN = nullcontext(trace.INVALID_SPAN)


def start_tracing(service: str) -> Callable[[], None]:
    """Turns tracing on if it is configured. Returns a function to call at exit, which sends the last spans."""
    global _tracer
    if not (_setting("ENDPOINT") and os.environ.get("OTEL_TRACES_EXPORTER", "otlp") == "otlp"):
        return lambda: None
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

    exporter: SpanExporter
    if _setting("PROTOCOL").startswith("http"):
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as OverHttp

        exporter = OverHttp()
    else:
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as OverGrpc

        exporter = OverGrpc()
    os.environ.setdefault("OTEL_SERVICE_NAME", service)
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(exporter))
    _tracer = provider.get_tracer("hami")
    return provider.shutdown


def _setting(name: str) -> str:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")


def span(
    name: str, parent: str | None = None, *, began_ns: int | None = None, **attributes: str | int
) -> AbstractContextManager[trace.Span]:
    """Starts a child of the given `traceparent`, or else of the current span.

    `began_ns` backdates the span, for a caller that learnt of the parent only after its work had begun.
    """
    if _tracer is None:
        return _NO_SPAN
    context = _propagator.extract({"traceparent": parent}) if parent else None
    return _tracer.start_as_current_span(name, context, attributes=attributes, start_time=began_ns)


def traceparent() -> str:
    """Returns the current span's context, or "" when tracing is off."""
    carrier: dict[str, str] = {}
    if _tracer is not None:
        _propagator.inject(carrier)
    return carrier.get("traceparent", "")
