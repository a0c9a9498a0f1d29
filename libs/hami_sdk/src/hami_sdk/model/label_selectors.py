"""Label selectors, as node affinity and disruption budgets write them."""

from collections.abc import Mapping

from hami_sdk.model.objects import Model


class Requirement(Model):
    """One entry of `matchExpressions` or `matchFields`."""

    key: str
    operator: str
    values: list[str] = []

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        if self.operator in ("Gt", "Lt"):
            try:
                difference = int(value or "") - int(*self.values[:1])
            except ValueError:
                return False
            return difference > 0 if self.operator == "Gt" else difference < 0
        listed, present = value in self.values, value is not None
        outcomes = {"In": listed, "NotIn": not listed, "Exists": present, "DoesNotExist": not present}
        return outcomes.get(self.operator, False)


class LabelSelector(Model):
    """A selector with `matchLabels` and `matchExpressions`."""

    match_labels: dict[str, str] = {}
    match_expressions: list[Requirement] = []

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(r.matches(labels) for r in self.match_expressions)
