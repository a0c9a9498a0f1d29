"""Where the cluster is and who we are, found as kubectl and client-go find them."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from hami_sdk.model.errors import ConfigError

# A kubeconfig of the wrong shape raises one of the last four.
_UNREADABLE = (OSError, yaml.YAMLError, ValueError, TypeError, AttributeError, KeyError)


@dataclass
class Credentials:
    """The kubeconfig files and context to use, or else the pod's service account."""

    files: str  # The format is that of KUBECONFIG. It is empty for the pod's service account.
    context: str | None = None

    @classmethod
    def find(cls, files: str = "", context: str | None = None) -> "Credentials":
        """Takes the first that is there: `files`, KUBECONFIG, ~/.kube/config or the pod's service account."""
        files = files or os.environ.get("KUBECONFIG", "")
        default_file = Path("~/.kube/config").expanduser()
        if not files and default_file.exists():
            files = str(default_file)
        return cls(files, context)

    async def load(self) -> Any:
        """Returns the library's configuration. Each call reads the files and runs any exec plugin again."""
        from kubernetes.aio import client, config  # It is slow to import, and not every command connects.

        configuration = client.Configuration()
        # Go clients accept cluster CAs that lack the extensions which Python 3.13 insists on.
        configuration.disable_strict_ssl_verification = True
        try:
            if self.files:
                files = os.pathsep.join(self._read())
                await config.load_kube_config(files, self.context, configuration, persist_config=False)
            else:
                config.load_incluster_config(configuration)
        except (config.ConfigException, *_UNREADABLE) as error:
            raise self.error(error) from error
        return configuration

    def namespaces(self) -> dict[str, str]:
        """Returns each context's namespace. An unreadable kubeconfig gives none, and `load` reports the cause."""
        try:
            listed = [each for content in self._read().values() for each in content.get("contexts") or ()]
            return {each["name"]: each["context"].get("namespace", "") for each in reversed(listed)}
        except _UNREADABLE:
            return {}

    def error(self, cause: Exception) -> ConfigError:
        source = self.files or "no KUBECONFIG, no ~/.kube/config and no service account"
        return ConfigError(f"cannot find the cluster ({source}): {' '.join(str(cause).split())}")

    def _read(self) -> dict[str, dict[str, Any]]:
        """Returns the content of each file that is neither missing nor empty. The first call fixes the context."""
        paths = [Path(name).expanduser() for name in self.files.split(os.pathsep) if name]
        contents = {}
        for path in paths:
            if path.exists() and (content := yaml.safe_load(path.read_bytes())):
                contents[str(path)] = content
        if not contents:
            raise ValueError("the kubeconfig is missing or empty")
        if not all(isinstance(content, dict) for content in contents.values()):
            raise ValueError("that is not a kubeconfig")
        # The first file that names a current context decides. The library would take the last.
        named = (content.get("current-context") for content in contents.values())
        self.context = self.context or next(filter(None, named), None)
        return contents
