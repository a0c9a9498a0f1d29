"""Which fit rules each vendor has."""

from collections.abc import Sequence

from hami_sdk.engine.fit.claims import with_claim_rules
from hami_sdk.engine.fit.context import FitContext
from hami_sdk.engine.fit.queue_limits import near_limits, with_queue_limits
from hami_sdk.engine.fit.vendors.amd import AmdFit
from hami_sdk.engine.fit.vendors.ascend import AscendFit
from hami_sdk.engine.fit.vendors.cambricon import CambriconFit
from hami_sdk.engine.fit.vendors.enflame import DrsFit
from hami_sdk.engine.fit.vendors.kunlun import VxpuFit, XpuFit
from hami_sdk.engine.fit.vendors.metax_gpu import MetaxGpuFit
from hami_sdk.engine.fit.vendors.metax_sgpu import SgpuFit
from hami_sdk.engine.fit.vendors.neuron import NeuronFit
from hami_sdk.engine.fit.vendors.nvidia import NvidiaFit
from hami_sdk.engine.fit.vendors.plain import IdleCardFit, OneCardFit, PlainFit, SlotsOnlyFit
from hami_sdk.engine.fit.vendors.remote import RemoteFit
from hami_sdk.engine.fit.vendors.vastai import VastaiFit
from hami_sdk.engine.ledger.columns import CardTable
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.ledger.quota import QuotaHeadroom
from hami_sdk.vendors.amd import Amd
from hami_sdk.vendors.ascend import Ascend
from hami_sdk.vendors.biren import Biren
from hami_sdk.vendors.cambricon import Cambricon
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.enflame import Drs, Gcu
from hami_sdk.vendors.kunlun import Vxpu, Xpu
from hami_sdk.vendors.metax_gpu import MetaxGpu
from hami_sdk.vendors.metax_sgpu import Sgpu
from hami_sdk.vendors.mthreads import Mthreads
from hami_sdk.vendors.neuron import Neuron
from hami_sdk.vendors.nvidia.remote import Remote
from hami_sdk.vendors.nvidia.vendor import Nvidia
from hami_sdk.vendors.pod_request import ContainerRequest, PodRequest
from hami_sdk.vendors.vastai import Vastai

# A vendor that is not listed gets `PlainFit`.
FIT_RULES: dict[type[Vendor], type[FitContext]] = {
    Amd: AmdFit,
    Ascend: AscendFit,
    Biren: SlotsOnlyFit,
    Cambricon: CambriconFit,
    Drs: DrsFit,
    Gcu: IdleCardFit,
    MetaxGpu: MetaxGpuFit,
    Mthreads: OneCardFit,
    Neuron: NeuronFit,
    Nvidia: NvidiaFit,
    Remote: RemoteFit,
    Sgpu: SgpuFit,
    Vastai: VastaiFit,
    Vxpu: VxpuFit,
    Xpu: XpuFit,
}


def new_fit_context(
    request: ContainerRequest, pod_request: PodRequest, table: CardTable, headroom: QuotaHeadroom | None = None
) -> FitContext:
    """Without `headroom`, quotas are ignored."""
    rules = FIT_RULES.get(type(request.vendor), PlainFit)
    if request.claim and request.claim.cards:
        rules = with_claim_rules(rules)
    return rules(request, pod_request, table, headroom)


def fit_contexts(ledger: Ledger, pod_request: PodRequest, requests: Sequence[ContainerRequest]) -> list[FitContext]:
    """Returns a context for each of the requests, with the ledger's cards, quotas and limits of queues."""
    fits = []
    for request in requests:
        table = ledger.tables.get(request.vendor.device_pool) or CardTable(len(ledger.by_row))
        fits.append(
            new_fit_context(request, pod_request, table, ledger.quotas.headroom(pod_request.scope, request.vendor))
        )
    if near := near_limits(ledger, pod_request):
        return with_queue_limits(ledger, fits, near)
    return fits
