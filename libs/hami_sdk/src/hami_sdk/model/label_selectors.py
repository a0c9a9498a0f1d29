"""Label selectors, as affinity rules and disruption budgets write them."""

from collections.abc import Mapping

from hami_sdk.model.objects import FrozenModel, Model


class Requirement(FrozenModel, frozen=True):
    """One entry of `matchExpressions` or `matchFields`."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        difference = label_number(value) - self.number
        return (self.operator == "Gt" and difference > 0) or (self.operator == "Lt" and difference < 0)

    @property
    def number(self) -> float:
        """`Gt` and `Lt` compare with this."""
        return label_number(self.values[0] if self.values else None)


Selector = tuple[Requirement, ...]  # All of them must hold, so an empty selector matches everything.


def label_number(value: str | None) -> float:
    """Returns NaN, which is neither greater nor less than anything, for a value that is no whole number."""
    return float(value) if value and value.removeprefix("-").isdecimal() else float("nan")


def selects(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(requirement.matches(labels) for requirement in selector)


def selector_of(match_labels: Mapping[str, str]) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in match_labels.items())


class LabelSelector(Model):
    """A selector with `matchLabels` and `matchExpressions`."""

    match_labels: dict[str, str] = {}
    match_expressions: Selector = ()

    @property
    def requirements(self) -> Selector:
        return (*selector_of(self.match_labels), *self.match_expressions)

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and selects(self.match_expressions, labels)
