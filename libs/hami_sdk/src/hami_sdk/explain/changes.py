"""The smallest changes to a pod that make it fit now. Each suggested value is the largest that fits on some node."""

from hami_sdk.engine.placement import Placement
from hami_sdk.explain.fields import AdjustableField, FieldValues, Variant, adjustable_fields, variant
from hami_sdk.explain.findings import Edit, Remedy
from hami_sdk.explain.what_if import WhatIf
from hami_sdk.explain.words import listed
from hami_sdk.model.objects import Pod
from hami_sdk.model.steps import Steps
from hami_sdk.vendors.pod_request import PodRequest

_MAX_FIELDS = 24
_COST_OF_AN_ANNOTATION = 0.4  # On this scale, giving up all of an amount costs 1.


class PodChanges:
    """Searches for lower values of a pod's adjustable fields with which it fits."""

    def __init__(self, what_if: WhatIf, pod: Pod, pod_request: PodRequest) -> None:
        self._what_if, self._pod, self._pod_request = what_if, pod, pod_request
        self._fields = adjustable_fields(pod, pod_request, what_if.context)[:_MAX_FIELDS]
        self._tried: dict[frozenset[tuple[AdjustableField, int]], Placement | None] = {}

    def remedies(self) -> Steps[list[Remedy]]:
        """Returns a remedy for each field that is enough alone. If none is, it returns one that combines several."""
        found = []
        for field in self._fields:
            if remedy := (yield from self._alone(field)):
                found.append(remedy)
        if not found and len(self._fields) > 1 and (remedy := (yield from self._together())):
            found.append(remedy)
        return found

    def _alone(self, field: AdjustableField) -> Steps[Remedy | None]:
        least = self._least({}, field)
        if least is None:
            return None
        # Half is tried too, because a card that is sliced in one size may take that size and no smaller one.
        for start in dict.fromkeys([least, max(field.asked // 2, least)]):
            if placement := (yield from self._place({field: start})):
                value, placement = yield from self._largest({}, field, start, placement)
                return (yield from self._remedy({field: value}, placement))
        return None

    def _together(self) -> Steps[Remedy | None]:
        """Lowers every field, then restores the fields that need not change, and raises the others as far as fits."""
        field_values: FieldValues = {}
        for field in self._fields:
            if (least := self._least(field_values, field)) is not None:
                field_values = {**field_values, field: least}
        if not (placement := (yield from self._place(field_values))):
            return None
        before = None
        while (
            field_values != before
        ):  # Raising one value can lead to another card or slice size, which may leave room to raise the others.
            before = field_values
            field_values, placement = yield from self._give_back(field_values, placement)
            field_values, placement = yield from self._share_out(field_values, placement)
            for field, start in field_values.items():
                value, placement = yield from self._largest(field_values, field, start, placement)
                field_values = {**field_values, field: value}
        return (yield from self._remedy(field_values, placement))

    def _give_back(self, field_values: FieldValues, placement: Placement) -> Steps[tuple[FieldValues, Placement]]:
        for field in field_values:
            rest = {other: value for other, value in field_values.items() if other != field}
            if rest and (found := (yield from self._place(rest))):
                field_values, placement = rest, found
        return field_values, placement

    def _share_out(self, field_values: FieldValues, placement: Placement) -> Steps[tuple[FieldValues, Placement]]:
        """Tries the same fraction of every amount, so that the first container does not take all that there is."""
        if len(self._pod_request.requests) <= 1:
            return field_values, placement
        for sixteenths in (12, 8, 4, 2, 1):
            even = {field: max(value, field.asked * sixteenths // 16) for field, value in field_values.items()}
            if found := (yield from self._place(even)):
                return even, found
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
                if tried and self._what_if.fits_where(tried.pod_request, placement):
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

    def _remedy(self, field_values: FieldValues, placement: Placement) -> Steps[Remedy | None]:
        if (tried := self._variant(field_values)) is None:
            return None
        smallest = {field: self._least(field_values, field) or 0 for field in field_values if not field.is_count}
        or_less = len(self._pod_request.requests) == 1 and bool((yield from self._place({**field_values, **smallest})))
        cost = sum(1 - value / k.asked if k.request else _COST_OF_AN_ANNOTATION for k, value in field_values.items())
        quantities = [self._amount(edit, tried.pod_request, or_less) for edit in tried.edits if edit.place == "limit"]
        phrases = [_annotation(edit) for edit in tried.edits if edit.place == "annotation"]
        text = listed([*phrases, *([f"ask for {listed(quantities)}"] if quantities else [])])
        return Remedy("change", text, placement.node, cost, tried.edits)

    def _amount(self, edit: Edit, changed: PodRequest, or_less: bool) -> str:
        vendor = self._what_if.context.vendors.by_resource[edit.key]
        quantities = next(r.quantities for r in changed.requests if r.container == edit.name and r.vendor is vendor)
        text = f"{edit.key}: {edit.after}"
        if edit.key == vendor.memory.name and quantities.memory:
            suffix = " or less" if or_less else ""
            text = f"{quantities.memory:,} MiB{suffix} ({text})"
        return f"{text} in container {edit.name}" if len({r.container for r in changed.requests}) > 1 else text


def _annotation(edit: Edit) -> str:
    return f"set the annotation {edit.key} to {edit.after}" if edit.after else f"drop the annotation {edit.key}"
