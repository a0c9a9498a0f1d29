"""The agent's connection to the scheduler filter."""

from pathlib import Path
from typing import cast

import grpc

from hami_sdk.model.errors import HamiError
from hami_sdk.proto.usage_report_pb2 import UsageReport, UsageReportReply
from hami_sdk.proto.usage_report_pb2_grpc import UsageReportsStub
from hami_sdk.service.secure_rpc import RenewingChannel
from hami_sdk.service.tls import MutualTls

_CALL_TIMEOUT = 5
# Thousands of agents call one filter. So none sends pings, and one that seldom reports keeps no connection.
_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.client_idle_timeout_ms", 15_000)]


class FilterClient:
    """Reads its certificate at the first call, so that a node serves pods even if the certificate never comes."""

    def __init__(self, address: str, mtls_dir: str, token_file: Path | None) -> None:
        self._address, self._mtls_dir, self._token_file = address, mtls_dir, token_file
        self._channel: RenewingChannel | None = None

    async def send(self, report: UsageReport) -> UsageReportReply:
        """Raises HamiError."""
        if self._channel is None:
            mtls = MutualTls(self._mtls_dir) if self._mtls_dir else None
            self._channel = RenewingChannel(self._address, mtls, _OPTIONS)
        stub = UsageReportsStub(cast(grpc.aio.Channel, self._channel))
        try:
            return await stub.ReportUsage(report, timeout=_CALL_TIMEOUT, metadata=self._credentials())
        except grpc.aio.AioRpcError as error:
            self._channel.reconnect()  # Behind the Service, another replica may do better.
            raise HamiError(f"{error.code().name}: {error.details()}") from error

    def _credentials(self) -> tuple[tuple[str, str], ...]:
        """The kubelet replaces the token before it ends, so it is read for each call."""
        if self._token_file is None:
            return ()
        try:
            return (("authorization", f"Bearer {self._token_file.read_text().strip()}"),)
        except OSError as error:
            raise HamiError(f"--filter-token-file {self._token_file}: {error.strerror}") from error

    async def close(self) -> None:
        if self._channel is not None:
            await self._channel.close()
