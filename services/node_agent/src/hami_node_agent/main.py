"""The node agent's entry point."""

import sys
from importlib.util import find_spec, module_from_spec


def main() -> None:
    _leave_out_synchronous_client()
    from hami_node_agent.app import assemble
    from hami_node_agent.settings import AgentSettings
    from hami_sdk.service.lifecycle import run

    run("hami-node-agent", AgentSettings, assemble)


def _leave_out_synchronous_client() -> None:
    """We use only `kubernetes.aio`. Its parent package would load the other client too, on every node.

    So the parent is registered without running its `__init__`. Each module in it can still be imported.
    """
    spec = find_spec("kubernetes")
    assert spec
    sys.modules.setdefault("kubernetes", module_from_spec(spec))


if __name__ == "__main__":
    main()
