"""Remote GPUs: a pod on any node uses all the NVIDIA cards of one Lupine server, over the network.

They are booked on the server's own NVIDIA cards, so no card can go to a local and a remote pod at once.
"""

from collections.abc import Iterator, Mapping

from hami_sdk.config.sections import RemoteSection
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.objects import Container
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.request import DeviceQuantities, Resource
from hami_sdk.vendors.cards import NO_USAGE, DeviceUsage
from hami_sdk.vendors.contract.encoding import Grant, GrantedShare, ShareLocation, grant_keys
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.nvidia.state import Server
from hami_sdk.vendors.nvidia.vendor import SERVER_LABEL, Nvidia
from hami_sdk.wire.slots import Share

_SELECTOR = "hami.io/remote-server"
_ENDPOINT = "hami.io/lupine-endpoint"
_LIBRARY, _FOLDER = "hami-remote-gpu-lib", "/hami-remote-gpu"


class Remote(Vendor):
    """NVIDIA cards that are used over the network."""

    word = "RemoteGPU"
    is_remote = True
    lock = ""
    allocated_key, pending_key = grant_keys("remote-gpu")
    more_grant_keys = (_ENDPOINT,)

    def __init__(self, config: RemoteSection) -> None:
        self._config = config
        self.count, self.memory = Resource(config.resource_count_name), Resource.memory(config.resource_memory_name)

    @property
    def device_pool(self) -> str:
        return Nvidia.word

    def read_quantities(self, container: Container, count: int, annotations: Mapping[str, str]) -> DeviceQuantities:
        selector = annotations.get(_SELECTOR, "").strip()
        label = tuple(side.strip() for side in selector.split("=")) if selector else None
        if label and (len(label) != 2 or not label[0] or set(selector) & set(",!()")):
            raise ErrInvalidDeviceRequest(f"annotation {_SELECTOR} is {selector[:80]!r}, which must be one label=value")
        return DeviceQuantities(count, self.memory.read(container) or 0, cores=100, detail=label)

    def mutate(self, edit: PodEdit, container: Container) -> None:
        if (quantities := self.read_request(container, edit.pod.metadata.annotations)) is None:
            return
        edit.set_env(container, "LUPINE_SERVER", source={"fieldRef": _annotation_reference(_ENDPOINT)})
        if quantities.memory and self._config.lib_image:
            self._preload_limiter(edit, container, quantities.memory)

    def _preload_limiter(self, edit: PodEdit, container: Container, memory: int) -> None:
        library = f"{_FOLDER}/libvgpu.so"
        preload = next((variable for variable in reversed(container.env) if variable.name == "LD_PRELOAD"), None)
        if preload and preload.value_from:
            raise self.memory.invalid(container, "cannot be enforced while LD_PRELOAD is set with valueFrom")
        others = [path for path in preload.value.replace(" ", ":").split(":") if path != library] if preload else []
        mount = {"name": _LIBRARY, "mountPath": _FOLDER}
        # The image's library has a version in its name.
        copy = ["sh", "-c", f"cp /k8s-vgpu/lib/nvidia/libvgpu.so* {library}"]
        edit.add_volume({"name": _LIBRARY, "emptyDir": {}})
        edit.add_first_init_container(
            {"name": _LIBRARY, "image": self._config.lib_image, "command": copy, "volumeMounts": [mount]}
        )
        edit.add_mount(container, mount)
        edit.set_env(container, "LD_PRELOAD", ":".join(filter(None, [library, *others])))
        edit.set_env(container, "CUDA_DEVICE_MEMORY_LIMIT", f"{memory}m")
        edit.set_env(container, "CUDA_DEVICE_MEMORY_SHARED_CACHE", f"{_FOLDER}/{container.name}.cache")

    def write_share(self, granted: GrantedShare) -> Share:
        return Share(
            f"{granted.card.state.name}/{granted.card.id}", self.word, granted.usage.memory, granted.usage.cores
        )

    def read_share(self, share: Share, location: ShareLocation) -> tuple[str, str, DeviceUsage]:
        server, _, card = share.card.partition("/")
        return server, card, self.usage(share.memory, share.cores) if share.cores or share.memory else NO_USAGE

    def outlasts_init(self, usage: DeviceUsage) -> bool:
        return True

    def annotations(self, grant: Grant) -> Iterator[tuple[str, str]]:
        server: Server = grant.shares[0].card.state
        stated = dict(server.labels)[SERVER_LABEL]
        port = int(stated) if stated.isdecimal() and 0 < int(stated) < 2**16 else self._config.default_port
        yield _ENDPOINT, f"[{server.address}]:{port}" if ":" in server.address else f"{server.address}:{port}"


def _annotation_reference(key: str) -> dict[str, str]:
    # The API server would add this `apiVersion` itself.
    return {"apiVersion": "v1", "fieldPath": f"metadata.annotations['{key}']"}
