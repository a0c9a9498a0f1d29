"""Kubernetes' own programs, fetched once into the user's cache."""

import os
import sys
from pathlib import Path

from hami_lab.cache import cached, install_from_conda

KUBERNETES = os.environ.get("HAMI_LAB_KUBERNETES") or "1.34.3"  # any that conda-forge has
HAS_DRA = tuple(map(int, KUBERNETES.split(".")[:2])) >= (1, 34)
_ETCD = "3.4.16"
_HELM = "4.2.0"
_PACKAGES = (
    f"kubernetes-server =={KUBERNETES}",  # brings the kubelet too
    f"kubernetes-client =={KUBERNETES}",
    f"etcd =={_ETCD}",
    f"kubernetes-helm =={_HELM}",
)


async def fetch_binaries() -> Path:
    """The folder that holds etcd, kube-apiserver, kubelet, kubectl, helm and the rest."""
    return await cached(f"kubernetes-{KUBERNETES}-{_ETCD}-{_HELM}", _install) / "bin"


async def _install(prefix: Path) -> None:
    print(f"Fetching Kubernetes {KUBERNETES}, etcd and Helm from conda-forge (170 MB, once)...", file=sys.stderr)
    await install_from_conda(prefix, *_PACKAGES)
