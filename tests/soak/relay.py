"""What a Kubernetes Service does for replicas: one address, and each connection goes to a replica that listens."""

import asyncio
from contextlib import suppress


class Relay:
    def __init__(self, cluster, replicas):
        """`replicas` are addresses by name. Connections go to the first, for as long as it accepts them."""
        self.address, self._replicas, self._first = cluster.address(), replicas, next(iter(replicas))
        self._connections = {}  # the replica of each task

    async def run(self):
        server = await asyncio.start_server(self._carry, *self.address.split(":"))
        try:
            await asyncio.Future()
        finally:
            server.close()
            self.steer_to(None)

    def steer_to(self, name):
        """Cuts the connections to the others, with whatever calls are on them."""
        self._first = name
        for carrying, replica in self._connections.items():
            if replica != name:
                carrying.cancel()

    async def _carry(self, from_caller, to_caller):
        try:
            for name in sorted(self._replicas, key=lambda name: name != self._first):
                with suppress(OSError):
                    from_replica, to_replica = await asyncio.open_connection(*self._replicas[name].split(":"))
                    break
            else:
                return
            both_ways = asyncio.gather(_pipe(from_caller, to_replica), _pipe(from_replica, to_caller))
            self._connections[both_ways] = name
            with suppress(asyncio.CancelledError):
                await both_ways
            del self._connections[both_ways]
            to_replica.close()
        finally:
            to_caller.close()


async def _pipe(reader, writer):
    with suppress(OSError):
        while (data := await reader.read(2**16)) and not writer.is_closing():
            writer.write(data)
    writer.close()
