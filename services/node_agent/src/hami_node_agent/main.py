"""The node agent's entry point."""

from hami_node_agent.app import assemble
from hami_node_agent.settings import AgentSettings
from hami_sdk.service.lifecycle import run


def main() -> None:
    run("hami-node-agent", AgentSettings, assemble)


if __name__ == "__main__":
    main()
