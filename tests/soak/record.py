"""Every change to the cluster, in order, read from etcd itself.

A watch through the API server can lose changes when that restarts. etcd numbers all its writes without a gap, so a
watch of all its keys proves that it missed nothing, and it orders a node's lock against a pod's Binding too.
"""

import base64
from collections import defaultdict

import aiohttp
import msgspec

API_SERVER_FLAG = "--storage-media-type=application/json"
_KINDS = {"pods": "pods", "minions": "nodes", "leases": "leases", "resourceclaims": "claims"}  # by their name in etcd
_EVERY_KEY = {"key": "AA==", "range_end": "AA==", "start_revision": 1}


class Gap(Exception):
    """The record is incomplete, so no verdict would count."""


class Record:
    def __init__(self):
        self.revision = 1  # that of an empty etcd
        self.objects = defaultdict(dict)  # by kind, then by (namespace, name)
        self.observers = []  # each is called with the kind, the old object and the new; either may be None

    @property
    def pods(self):
        return self.objects["pods"]

    def node(self, name):
        return self.objects["nodes"]["", name]

    async def follow(self, etcd_url):
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(), read_bufsize=2**26) as session,
            session.post(f"{etcd_url}/v3/watch", json={"create_request": _EVERY_KEY}) as reply,
        ):
            async for line in reply.content:
                result = msgspec.json.decode(line).get("result")
                if result is None or result.get("canceled"):
                    raise Gap(f"etcd ended the watch: {line!r}")
                for event in result.get("events", ()):
                    entry = event["kv"]
                    self.apply(int(entry["mod_revision"]), base64.b64decode(entry["key"]).decode(), entry.get("value"))
        raise Gap("etcd closed the watch")

    def apply(self, revision, path, value):
        """`value` is JSON in base64, or None for a deletion. One revision may change several keys."""
        if revision not in (self.revision, self.revision + 1):
            raise Gap(f"revision {revision} came after {self.revision}")
        self.revision = revision
        stored_kind, _, rest = path.removeprefix("/registry/").partition("/")
        if not (kind := _KINDS.get(stored_kind)):
            return
        namespace, _, name = rest.rpartition("/")
        old, new = self.objects[kind].pop((namespace, name), None), None
        if value:
            new = self.objects[kind][namespace, name] = msgspec.json.decode(base64.b64decode(value))
            new["metadata"]["resourceVersion"] = str(revision)
        for observer in self.observers:
            observer(kind, old, new)


def node_of(pod):
    return pod and pod["spec"].get("nodeName")


def is_binding(old, new):
    return bool(node_of(new)) and not node_of(old)
