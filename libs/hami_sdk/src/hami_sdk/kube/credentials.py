"""Where the cluster is and who we are, found as kubectl and client-go find them."""

import os
from dataclasses import dataclass
from pathlib import Path

import yaml
from kubernetes.aio import config as kubeconfig
from kubernetes.aio.client.configuration import Configuration

from hami_sdk.core.errors import ConfigError

# The library meets a kubeconfig of the wrong shape with the last four.
_UNREADABLE = (kubeconfig.ConfigException, OSError, yaml.YAMLError, ValueError, TypeError, AttributeError, KeyError)


@dataclass
class Credentials:
    files: str  # as in KUBECONFIG; empty for the pod's service account
    context: str | None = None

    @classmethod
    def find(cls, files: str = "", context: str | None = None) -> "Credentials":
        """In `files`, else KUBECONFIG, else ~/.kube/config, else the pod's service account."""
        own = Path("~/.kube/config").expanduser()
        return cls(files or os.environ.get("KUBECONFIG") or (str(own) if own.exists() else ""), context)

    async def load(self) -> Configuration:
        """Reads the files and runs any exec plugin, each time anew. The context stays the one of the first time."""
        configuration = Configuration()
        # Go clients accept cluster CAs that lack the extensions which Python 3.13 insists on.
        configuration.disable_strict_ssl_verification = True
        try:
            if self.files:
                contents = self._contents()
                # The first file that names a current context decides. The library would take the last.
                named = (content.get("current-context") for content in contents.values())
                self.context = self.context or next(filter(None, named), None)
                files = os.pathsep.join(contents)
                await kubeconfig.load_kube_config(files, self.context, configuration, persist_config=False)
            else:
                kubeconfig.load_incluster_config(configuration)
        except _UNREADABLE as error:
            raise self.error(error) from error
        return configuration

    def error(self, cause: Exception) -> ConfigError:
        source = self.files or "no KUBECONFIG, no ~/.kube/config and no service account"
        return ConfigError(f"cannot find the cluster ({source}): {cause}")

    def _contents(self) -> dict[str, dict[str, str]]:
        """Files that are missing or empty are passed over."""
        paths = [Path(name).expanduser() for name in self.files.split(os.pathsep) if name]
        contents = {str(path): read for path in paths if path.exists() and (read := yaml.safe_load(path.read_bytes()))}
        if not contents:
            raise ValueError("the kubeconfig is missing or empty")
        if not all(isinstance(content, dict) for content in contents.values()):
            raise ValueError("that is not a kubeconfig")
        return contents
