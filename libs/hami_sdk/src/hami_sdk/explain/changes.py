"""The smallest changes to a pod that make it fit now. Each suggested value is the largest that fits on some node."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from hami_sdk.engine.placement import Placement
from hami_sdk.explain.fields import AdjustableField, FieldValues, Variant, adjustable_fields, variant
from hami_sdk.explain.findings import Edit, Remedy
from hami_sdk.explain.what_if import WhatIf
from hami_sdk.explain.words import listed
from hami_sdk.model.objects import Pod
from hami_sdk.model.steps import OutOfTime, Steps
from hami_sdk.vendors.pod_request import PodRequest
from hami_sdk.wire.claims import MEMORY

_MAX_FIELDS_TRIED_ALONE = 12
_FRACTIONS = 64  # Several containers' amounts are first lowered together, in steps of one part in this many.
_COST_OF_AN_ANNOTATION = 0.4  # On this scale, giving up all of an amount costs 1.


class PodChanges:
    """Searches for lower values of a pod's adjustable fields with which it fits."""

    def __init__(self, what_if: WhatIf, pod: Pod, pod_request: PodRequest, whom: str = "") -> None:
        """`pod` is as its owner wrote it. `whom` names the pods that must change, if it is not that one alone."""
        self._what_if, self._pod, self._pod_request, self._whom = what_if, pod, pod_request, whom
        self._fields = adjustable_fields(pod, pod_request, what_if.context)
        self._tried: dict[frozenset[tuple[AdjustableField, int]], Placement | None] = {}

    def add_remedies(self, remedies: list[Remedy]) -> Steps[None]:
        """Adds a remedy for each field that is enough alone, and one that keeps all the cards if there is any."""
        enough_alone = []
        for field in self._fields if len(self._fields) <= _MAX_FIELDS_TRIED_ALONE else ():
            if not field.is_default_cores and (remedy := (yield from self._alone(field))):
                remedies.append(remedy)
                enough_alone.append(field)
        if any(not field.is_count for field in enough_alone):
            return
        but_counts = [field for field in self._fields if not field.is_count]
        keeps_cards = yield from self._together(but_counts, remedies)
        if not (keeps_cards or enough_alone):
            yield from self._together(self._fields, remedies)

    def _alone(self, field: AdjustableField) -> Steps[Remedy | None]:
        least = self._least({}, field)
        if least is None:
            return None
        # Half is tried too, because a card that is sliced in one size may take that size and no smaller one.
        for start in dict.fromkeys([least, max(field.asked // 2, least)]):
            if placement := (yield from self._place({field: start})):
                value, placement = yield from self._largest({}, field, start, placement)
                return self._remedy({field: value}, placement, (yield from self._less_fits({field: value})))
        return None

    def _together(self, fields: Sequence[AdjustableField], remedies: list[Remedy]) -> Steps[bool]:
        """Lowers every field, then restores the fields that need not change, and raises the others as far as fits."""
        field_values = yield from self._all_least(fields)
        if not (field_values and (placement := (yield from self._place(field_values)))):
            return False
        try:
            by_key = defaultdict(list)
            for field in field_values:
                by_key[field.key].append(field)
            field_values, placement = yield from self._give_back(field_values, placement, by_key.values())
            if len(self._pod_request.requests) > 1:
                field_values, placement = yield from self._raise_cap(field_values, placement, by_key, _FRACTIONS)
            is_large = len(self._fields) > _MAX_FIELDS_TRIED_ALONE
            for key, own in by_key.items() if is_large else ():
                steps = max(field.asked for field in own)
                field_values, placement = yield from self._raise_cap(field_values, placement, [key], steps)
            before = None
            # Raising one value can lead to another card or slice size, which may leave room to raise the others.
            while field_values != before and not is_large:
                before = field_values
                each_alone = [[field] for field in field_values]
                field_values, placement = yield from self._give_back(field_values, placement, each_alone)
                for field, start in field_values.items():
                    value, placement = yield from self._largest(field_values, field, start, placement)
                    field_values = {**field_values, field: value}
            remedies.append(self._remedy(field_values, placement, (yield from self._less_fits(field_values))))
        except OutOfTime:  # The values found so far do fit.
            remedies.append(self._remedy(field_values, placement, or_less=False))
            raise
        return True

    def _all_least(self, fields: Sequence[AdjustableField]) -> Steps[FieldValues]:
        field_values: FieldValues = {field: 1 if field.request else 0 for field in fields}
        if self._variant(field_values):
            return field_values
        field_values = {}
        for field in fields:
            yield
            if (least := self._least(field_values, field)) is not None:
                field_values = {**field_values, field: least}
        return field_values

    def _give_back(
        self, field_values: FieldValues, placement: Placement, groups: Iterable[Sequence[AdjustableField]]
    ) -> Steps[tuple[FieldValues, Placement]]:
        for group in map(set, groups):
            rest = {field: value for field, value in field_values.items() if field not in group}
            if rest and (found := (yield from self._place(rest))):
                field_values, placement = rest, found
        return field_values, placement

    def _raise_cap(
        self, field_values: FieldValues, placement: Placement, keys: Collection[str], steps: int
    ) -> Steps[tuple[FieldValues, Placement]]:
        """Caps those resources alike in all containers, so that the first container does not take all that there is.

        The cap is the highest fraction of the largest amount that fits, in that many steps.
        """
        least, fits, too_much = field_values, 0, steps
        largest = {key: max((field.asked for field in least if field.key == key), default=0) for key in keys}
        while too_much - fits > 1 and any(largest.values()):
            middle = (fits + too_much) // 2
            capped = {field: max(value, largest.get(field.key, 0) * middle // steps) for field, value in least.items()}
            capped = {field: value for field, value in capped.items() if value < field.asked}
            if found := (yield from self._place(capped)):
                field_values, placement, fits = capped, found, middle
            else:
                too_much = middle
        return field_values, placement

    def _largest(
        self, rest: FieldValues, field: AdjustableField, value: int, placement: Placement
    ) -> Steps[tuple[int, Placement]]:
        """Asks the whole cluster for a node that takes more, then bisects on that node alone, which is cheap."""
        while True:
            # Also powers of two, since some hardware takes only those and nothing in between.
            rungs = (1 << bits for bits in range((value + 1).bit_length(), field.asked.bit_length()))
            for more in (value + 1, *rungs):
                if more < field.asked and (better := (yield from self._place({**rest, field: more}))):
                    value, placement, too_much = more, better, field.asked
                    break
            else:
                return value, placement
            while too_much - value > 1:
                middle = (value + too_much) // 2
                tried = self._variant({**rest, field: middle})
                if tried and (yield from self._what_if.fits_where(tried.pod_request, placement)):
                    value = middle
                else:
                    too_much = middle
                yield

    def _least(self, rest: FieldValues, field: AdjustableField) -> int | None:
        values = (1, 2) if field.request else (0,)  # An amount of 0 would mean the default, or no device.
        return next((value for value in values if value < field.asked and self._variant({**rest, field: value})), None)

    def _variant(self, field_values: FieldValues) -> Variant | None:
        return variant(self._pod, field_values, self._what_if.context)

    def _place(self, field_values: FieldValues) -> Steps[Placement | None]:
        if (key := frozenset(field_values.items())) not in self._tried:
            tried = self._variant(field_values)
            self._tried[key] = (yield from self._what_if.place(tried.pod_request)) if tried else None
        return self._tried[key]

    def _less_fits(self, field_values: FieldValues) -> Steps[bool]:
        if len(self._pod_request.requests) > 1:
            return False
        smallest = {field: self._least(field_values, field) or 0 for field in field_values if not field.is_count}
        return bool((yield from self._place({**field_values, **smallest})))

    def _remedy(self, field_values: FieldValues, placement: Placement, or_less: bool) -> Remedy:
        tried = self._variant(field_values)
        assert tried is not None  # These values have been placed.
        phrases = [_annotation(edit) for edit in tried.edits if edit.place == "annotation"]
        containers_by_amount = defaultdict(list)
        for edit in tried.edits:
            if edit.place == "limit":
                containers_by_amount[self._amount(edit, tried.pod_request, or_less)].append(edit.name)
        if amounts := [amount + self._where(containers) for amount, containers in containers_by_amount.items()]:
            phrases.append(f"ask for {listed(amounts)}")
        phrases += _claim_phrases(tried.edits, or_less)
        # A resource costs the part of it that is given up, however many containers give that up.
        parts_by_key = defaultdict(list)
        for field in self._fields:
            parts_by_key[field.key].append(_cost(field, field_values[field], placement) if field in field_values else 0)
        cost = sum(sum(parts) / len(parts) for parts in parts_by_key.values())
        text = f"in {self._whom}, {listed(phrases)}" if self._whom else listed(phrases)
        return Remedy("change", text, placement.node, cost, tried.edits)

    def _amount(self, edit: Edit, changed: PodRequest, or_less: bool) -> str:
        vendor = self._what_if.context.vendors.by_resource[edit.key]
        quantities = next(r.quantities for r in changed.requests if r.container == edit.name and r.vendor is vendor)
        text = f"{edit.key}: {edit.after}"
        if edit.key == vendor.memory.name and quantities.memory:
            suffix = " or less" if or_less else ""
            text = f"{quantities.memory:,} MiB{suffix} ({text})"
        return text

    def _where(self, containers: Sequence[str]) -> str:
        with_devices = {request.container for request in self._pod_request.requests}
        if len(containers) == len(with_devices):
            return " in each container with a device" if len(containers) > 1 else ""
        return f" in container{'s' if len(containers) > 1 else ''} {listed(containers)}"


def _cost(field: AdjustableField, value: int, placement: Placement) -> float:
    if field.request is None:
        return _COST_OF_AN_ANNOTATION
    memory, asked = field.request.vendor.memory, float(field.asked)
    if field.key == MEMORY and field.request.quantities.whole_cards:
        asked = max(card.memory for card in placement.cards)
    elif field.key == memory.name and field.request.quantities.whole_cards:
        asked = max(card.memory for card in placement.cards) / memory.unit  # It need not be the fleet's largest card.
    return max(1 - value / asked, 0) if asked else 0


def _claim_phrases(edits: Sequence[Edit], or_less: bool) -> list[str]:
    """A claim's spec cannot be changed, so it must be created again."""
    by_request = defaultdict(list)
    for edit in edits:
        if edit.place == "claim":
            by_request[edit.name].append(f"{edit.key}: {edit.after}{' or less' * (or_less and edit.key == MEMORY)}")
    return [
        f"create claim {name.replace('/', ' again with request ', 1)} at {listed(sizes)}"
        for name, sizes in by_request.items()
    ]


def _annotation(edit: Edit) -> str:
    return f"set the annotation {edit.key} to {edit.after}" if edit.after else f"drop the annotation {edit.key}"
