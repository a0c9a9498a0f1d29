"""The search that follows a scheduling cycle which has found nothing. It goes node by node, in steps."""

from hami_sdk.engine.fit.allocator import Allocations
from hami_sdk.engine.fit.pod_prefilter import PodPreFilter
from hami_sdk.engine.ledger.columns import Rows
from hami_sdk.engine.node_fitter import RUNS_OF_A_SHORT_SEARCH, NodeFitter
from hami_sdk.engine.outcome_cache import Outcome
from hami_sdk.engine.reasons import Reason, node_refusal
from hami_sdk.model.steps import Steps

# A run is one try of the allocator, for one container. The nodes share this many, within the limits for one node.
_RUNS_FOR_ALL_NODES = 100_000
_MAX_RUNS_FOR_ONE_NODE = 5_000
_NODES_PER_STEP = 100  # This is for nodes whose outcome is cached.
_FAILED = node_refusal(Reason.TOO_FEW_PASSED)


class FurtherSearch:
    """First it tries HAMi's choice on the nodes that the cycle had no time for, and then it backtracks on each."""

    def __init__(self, pod: PodPreFilter, rows: Rows, outcomes: dict[int, Outcome], *, hami_has_failed: bool) -> None:
        """`rows` are in order of preference. Failures go into `outcomes`, so that a repeated search is quick."""
        self._ledger, self._outcomes, self._hami_has_failed = pod.ledger, outcomes, hami_has_failed
        self._names = [pod.ledger.by_row[row].name for row in rows.tolist()]
        self._fitter = NodeFitter(pod.ledger, pod.pod_request, [fit.request for fit in pod.fits])
        self._pod_hash = hash(pod.pod_request)

    def run(self) -> Steps[tuple[str, Allocations] | None]:
        """Returns a node, and the pod's shares there."""
        if not self._hami_has_failed and (found := (yield from self._try_each_node(runs=0))):
            return found
        runs = _RUNS_FOR_ALL_NODES // max(len(self._names), 1)
        return (yield from self._try_each_node(min(max(runs, RUNS_OF_A_SHORT_SEARCH), _MAX_RUNS_FOR_ONE_NODE)))

    def _try_each_node(self, runs: int) -> Steps[tuple[str, Allocations] | None]:
        for number, name in enumerate(self._names, start=1):
            if number % _NODES_PER_STEP == 0:
                yield
            if (node := self._ledger.nodes.get(name)) is None:
                continue
            digest = hash((self._pod_hash, self._fitter.inputs(node), runs > 0))
            if digest not in self._outcomes:
                if (allocations := (yield from self._fitter.fit(name, runs=runs))) is not None:
                    return name, allocations
                self._outcomes[digest] = _FAILED
                yield
        return None
