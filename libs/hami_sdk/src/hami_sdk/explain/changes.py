"""The smallest changes to a pod that make it fit now. Each amount is the edge: one unit more fits nowhere."""

from hami_sdk.engine.placement import Placement
from hami_sdk.explain.findings import Edit, Remedy
from hami_sdk.explain.knobs import Knob, Settings, Variant, knobs_of, variant
from hami_sdk.explain.trials import Trials
from hami_sdk.explain.words import listed
from hami_sdk.model.demand import Demand
from hami_sdk.model.objects import Pod
from hami_sdk.model.steps import Steps

_MOST_KNOBS = 24
_COST_OF_AN_ANNOTATION = 0.4  # on a scale where giving up all of an amount is 1


class Changes:
    def __init__(self, trials: Trials, pod: Pod, demand: Demand) -> None:
        self._trials, self._pod, self._demand = trials, pod, demand
        self._knobs = knobs_of(pod, demand, trials.world)[:_MOST_KNOBS]
        self._tried: dict[frozenset[tuple[Knob, int]], Placement | None] = {}

    def remedies(self) -> Steps[list[Remedy]]:
        """Each knob that is enough alone; failing that, one combination."""
        found = []
        for knob in self._knobs:
            if remedy := (yield from self._alone(knob)):
                found.append(remedy)
        if not found and len(self._knobs) > 1 and (remedy := (yield from self._together())):
            found.append(remedy)
        return found

    def _alone(self, knob: Knob) -> Steps[Remedy | None]:
        least = self._least({}, knob)
        # Half, because a card that is sliced in one size may take that size and no smaller one.
        for start in () if least is None else dict.fromkeys([least, max(knob.asked // 2, least)]):
            if placement := (yield from self._place({knob: start})):
                value, placement = yield from self._largest({}, knob, start, placement)
                return (yield from self._remedy({knob: value}, placement))
        return None

    def _together(self) -> Steps[Remedy | None]:
        """Turns everything down, then gives back whole knobs where it can, then as much of the rest as fits."""
        settings: Settings = {}
        for knob in self._knobs:
            if (least := self._least(settings, knob)) is not None:
                settings = {**settings, knob: least}
        if not (placement := (yield from self._place(settings))):
            return None
        before = None
        while settings != before:  # more of one thing can mean another card or slice size, and make room for the rest
            before = settings
            settings, placement = yield from self._give_back(settings, placement)
            settings, placement = yield from self._share_out(settings, placement)
            for knob, start in settings.items():
                value, placement = yield from self._largest(settings, knob, start, placement)
                settings = {**settings, knob: value}
        return (yield from self._remedy(settings, placement))

    def _give_back(self, settings: Settings, placement: Placement) -> Steps[tuple[Settings, Placement]]:
        for knob in settings:
            rest = {other: value for other, value in settings.items() if other != knob}
            if rest and (found := (yield from self._place(rest))):
                settings, placement = rest, found
        return settings, placement

    def _share_out(self, settings: Settings, placement: Placement) -> Steps[tuple[Settings, Placement]]:
        """The same part for every amount, lest the first container take all that there is."""
        for sixteenths in (12, 8, 4, 2, 1) if len(self._demand.requests) > 1 else ():
            even = {knob: max(value, knob.asked * sixteenths // 16) for knob, value in settings.items()}
            if found := (yield from self._place(even)):
                return even, found
        return settings, placement

    def _largest(self, rest: Settings, knob: Knob, value: int, placement: Placement) -> Steps[tuple[int, Placement]]:
        """Asks the whole cluster for a node that takes more, then bisects on that node alone, which is cheap."""
        while True:
            # Also powers of two, since some hardware takes only those and nothing in between.
            rungs = (1 << bits for bits in range((value + 1).bit_length(), knob.asked.bit_length()))
            for more in (value + 1, *rungs):
                if more < knob.asked and (better := (yield from self._place({**rest, knob: more}))):
                    value, placement, too_much = more, better, knob.asked
                    break
            else:
                return value, placement
            while too_much - value > 1:
                middle = (value + too_much) // 2
                tried = self._variant({**rest, knob: middle})
                if tried and self._trials.fits_where(tried.demand, placement):
                    value = middle
                else:
                    too_much = middle
                yield

    def _least(self, rest: Settings, knob: Knob) -> int | None:
        values = (1, 2) if knob.request else (0,)  # an amount of 0 would mean the default, or no device
        return next((value for value in values if value < knob.asked and self._variant({**rest, knob: value})), None)

    def _variant(self, settings: Settings) -> Variant | None:
        return variant(self._pod, settings, self._trials.world)

    def _place(self, settings: Settings) -> Steps[Placement | None]:
        if (key := frozenset(settings.items())) not in self._tried:
            tried = self._variant(settings)
            self._tried[key] = (yield from self._trials.place(tried.demand)) if tried else None
        return self._tried[key]

    def _remedy(self, settings: Settings, placement: Placement) -> Steps[Remedy | None]:
        if (tried := self._variant(settings)) is None:
            return None
        smallest = {knob: self._least(settings, knob) or 0 for knob in settings if not knob.is_count}
        or_less = len(self._demand.requests) == 1 and bool((yield from self._place({**settings, **smallest})))
        cost = sum(1 - value / k.asked if k.request else _COST_OF_AN_ANNOTATION for k, value in settings.items())
        amounts = [self._amount(edit, tried.demand, or_less) for edit in tried.edits if edit.place == "limit"]
        phrases = [_annotation(edit) for edit in tried.edits if edit.place == "annotation"]
        text = listed([*phrases, *([f"ask for {listed(amounts)}"] if amounts else [])])
        return Remedy("change", text, placement.node, cost, tried.edits)

    def _amount(self, edit: Edit, changed: Demand, or_less: bool) -> str:
        vendor = self._trials.world.vendors.by_resource[edit.key]
        amounts = next(r.amounts for r in changed.requests if r.container == edit.name and r.vendor is vendor)
        text = f"{edit.key}: {edit.after}"
        if edit.key == vendor.memory.name and amounts.memory:
            text = f"{amounts.memory:,} MiB{' or less' * or_less} ({text})"
        return f"{text} in container {edit.name}" if len({r.container for r in changed.requests}) > 1 else text


def _annotation(edit: Edit) -> str:
    return f"set the annotation {edit.key} to {edit.after}" if edit.after else f"drop the annotation {edit.key}"
