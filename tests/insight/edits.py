"""What the tests of remedies share."""

import copy


def applied(written, edits):
    written = copy.deepcopy(written)
    containers = {
        each["name"]: each for each in (*written["spec"]["containers"], *written["spec"].get("initContainers", ()))
    }
    for edit in edits:
        if edit.place == "limit":
            resources = containers[edit.name]["resources"]
            resources["limits"][edit.key] = edit.after
            resources.pop("requests", None)
        elif edit.after:
            written["metadata"].setdefault("annotations", {})[edit.key] = edit.after
        else:
            del written["metadata"]["annotations"][edit.key]
    return written


def state_of(cluster):
    cards = [card for node in cluster.ledger.nodes.values() for cards in node.cards.values() for card in cards]
    quota_usage = {name: dict(used) for name, used in cluster.ledger.quotas.used.items()}
    return [dict(card.usage_by_owner) for card in cards], quota_usage
