"""Changes to a pod at admission. Each is made on the `Pod` and noted as JSON Patch; none is made twice."""

from typing import Any, TypeVar

import msgspec

from hami_sdk.model.objects import Container, EnvVar, Named, Pod, Volume
from hami_sdk.model.quantity import Quantity

T = TypeVar("T")


def _escape(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")


class PodEdit:
    """Changes a pod in place, and collects the JSON Patch that makes the same changes."""

    def __init__(self, pod: Pod) -> None:
        self.pod = pod
        self.patch: list[dict[str, Any]] = []

    def set_scheduler(self, name: str) -> None:
        if self.pod.spec.scheduler_name != name:
            self.pod.spec.scheduler_name = name
            self._add("/spec/schedulerName", name)

    def default_runtime_class(self, name: str) -> None:
        if name and self.pod.spec.runtime_class_name is None:
            self.pod.spec.runtime_class_name = name
            self._add("/spec/runtimeClassName", name)

    def annotate(self, key: str, value: str) -> None:
        self._put("/metadata/annotations", self.pod.metadata.annotations, key, value)

    def remove_metadata(self, keys: frozenset[str]) -> None:
        """Removes the annotations and labels of those names."""
        for kind, entries in (("annotations", self.pod.metadata.annotations), ("labels", self.pod.metadata.labels)):
            for key in sorted(keys.intersection(entries)):
                del entries[key]
                self.patch.append({"op": "remove", "path": f"/metadata/{kind}/{_escape(key)}"})

    def set_resource(self, container: Container, name: str, value: Quantity) -> None:
        """Sets limit and request together: the API server insists that they are equal."""
        path, resources = f"{self._path(container)}/resources", container.resources
        self._put(f"{path}/limits", resources.limits, name, str(value))
        self._put(f"{path}/requests", resources.requests, name, str(value))

    def set_env(self, container: Container, name: str, value: str = "", source: dict[str, Any] | None = None) -> None:
        wanted, path = EnvVar(name, value, source), f"{self._path(container)}/env"
        present = [i for i, variable in enumerate(container.env) if variable.name == name]
        if not present:
            container.env = self._appended(path, container.env, wanted, msgspec.to_builtins(wanted))
        elif container.env[last := present[-1]] != wanted:  # Of several variables with one name, the last counts.
            container.env = (*container.env[:last], wanted, *container.env[last + 1 :])
            self.patch.append({"op": "replace", "path": f"{path}/{last}", "value": msgspec.to_builtins(wanted)})

    def remove_env(self, container: Container, variable: EnvVar) -> None:
        index = container.env.index(variable)
        self.patch.append({"op": "remove", "path": f"{self._path(container)}/env/{index}"})
        container.env = (*container.env[:index], *container.env[index + 1 :])

    def add_volume(self, volume: dict[str, Any]) -> None:
        self.pod.spec.volumes = self._appended_once(
            "/spec/volumes", self.pod.spec.volumes, Volume(volume["name"]), volume
        )

    def add_mount(self, container: Container, mount: dict[str, Any]) -> None:
        path = f"{self._path(container)}/volumeMounts"
        container.volume_mounts = self._appended_once(path, container.volume_mounts, Named(mount["name"]), mount)

    def add_first_init_container(self, container: dict[str, Any]) -> None:
        inits = self.pod.spec.init_containers
        if all(other.name != container["name"] for other in inits):
            if inits:
                self._add("/spec/initContainers/0", container)
            else:
                self._add("/spec/initContainers", [container])
            self.pod.spec.init_containers = (msgspec.convert(container, Container), *inits)

    def _path(self, container: Container) -> str:
        position = next(i for i, other in enumerate(self.pod.containers) if other is container)
        inits = len(self.pod.spec.init_containers)
        return f"/spec/initContainers/{position}" if position < inits else f"/spec/containers/{position - inits}"

    def _add(self, path: str, value: object) -> None:
        self.patch.append({"op": "add", "path": path, "value": value})

    # An empty map or list is absent from the JSON, so its first member brings it along.

    def _put(self, path: str, entries: dict[str, Any], key: str, value: str) -> None:
        if entries.get(key) != value:
            if entries:
                self._add(f"{path}/{_escape(key)}", value)
            else:
                self._add(path, {key: value})
            entries[key] = value

    def _appended(self, path: str, members: tuple[T, ...], member: T, as_json: object) -> tuple[T, ...]:
        if members:
            self._add(f"{path}/-", as_json)
        else:
            self._add(path, [as_json])
        return (*members, member)

    def _appended_once(self, path: str, members: tuple[T, ...], member: T, as_json: object) -> tuple[T, ...]:
        return members if member in members else self._appended(path, members, member, as_json)
