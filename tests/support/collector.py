"""An OpenTelemetry collector that only remembers which services took part in each trace."""

from collections import defaultdict
from contextlib import asynccontextmanager

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.services = defaultdict(set)  # by trace id

    async def Export(self, request, context):
        for batch in request.resource_spans:
            service = next(each.value.string_value for each in batch.resource.attributes if each.key == "service.name")
            for span in (span for scope in batch.scope_spans for span in scope.spans):
                self.services[span.trace_id.hex()].add(service)
        return trace_service_pb2.ExportTraceServiceResponse()


@asynccontextmanager
async def collecting(address):
    server, collector = grpc.aio.server(), Collector()
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, server)
    server.add_insecure_port(address)
    await server.start()
    try:
        yield collector
    finally:
        await server.stop(0)
