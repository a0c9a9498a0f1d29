"""`hami advise`. Memory is in MiB and cores are in percent, for each card of a container."""

import asyncio
import math
from collections.abc import Iterator

from hami_cli.history import sizes
from hami_cli.history.commands import Format, Source
from hami_cli.history.output import print_result
from hami_cli.history.periods import now
from hami_cli.history.prometheus import Prometheus, Series, connect, with_exported
from hami_cli.insight.output import Json, table
from hami_sdk.model.durations import duration_text, seconds_with_days
from hami_sdk.model.errors import ConfigError, HamiError
from hami_sdk.model.request import MIB
from hami_sdk.wire import usage_metrics as names
from hami_sdk.wire.lock import rfc3339

_INTERVALS, _MIN_SECONDS_IN_AN_INTERVAL = 336, 60
_MAX_DAYS = 90
_KEYS = ("namespace", "workload", "container")
_COLUMNS = (
    *_KEYS,
    *("observed_seconds", "running", "memory", "peak_memory", "advised_memory", "saved_memory"),
    *("cores", "busy_p95", "advised_cores", "saved_cores", "withheld"),
)
# docs/usage.md says how these figures were measured. Change them together with the margins.
_RISK = (
    f"Risk: memory is the peak plus {sizes.MEMORY_MARGIN:.0%}. On a production trace, 2 of 81 pods that were sized so "
    f"ran out of memory in the next 11 hours. Cores are the 95th percentile plus {sizes.CORES_MARGIN:.0%}; there, pods "
    "wanted more in 0.1% of the samples, which only slows them. A peak outside the window is not foreseen."
)
Key = tuple[str, ...]


def run(source: Source, window: str, namespace: str, output: Format) -> None:
    seconds = seconds_with_days(window)
    if seconds is None or not 1 <= seconds <= _MAX_DAYS * 86400:
        raise ConfigError(f"--window {window!r}: write it as in 24h or 7d, up to {_MAX_DAYS}d")
    end = now()

    async def read() -> tuple[list[Json], set[str]]:
        async with connect(source) as prometheus:
            return await _read_items(prometheus, end, round(seconds)), prometheus.warnings

    items, warnings = asyncio.run(read())
    items = [item for item in items if namespace in ("", item["namespace"])]
    items.sort(key=lambda item: (bool(item["withheld"]), -item["saved_cores"], -item["saved_memory"]))
    result = {"since": rfc3339(end - seconds), "until": rfc3339(end), "items": items, "risk": _RISK}
    notes = [*_notes(result, window), *(f"Prometheus warns: {each}" for each in warnings)]
    print_result(result | {"notes": notes}, _COLUMNS, output, _table)


async def _read_items(prometheus: Prometheus, end: int, window: int) -> list[Json]:
    interval = max(math.ceil(window / _INTERVALS), _MIN_SECONDS_IN_AN_INTERVAL)
    start = end - interval * ((window - 1) // interval)

    def by_workload(aggregate: str, of_pods: str, seconds: int) -> str:
        """Only the filter's series know a pod's workload."""
        booked = f"max_over_time({prometheus.select(names.BOOKED)}[{seconds}s])"
        workloads = f"topk by (pod_uid) (1, group by (pod_uid, {with_exported('workload')}) ({booked}))"
        joined = f"({of_pods}) * on (pod_uid) group_left ({with_exported('workload')}) {workloads}"
        return f"{aggregate} by ({with_exported(*_KEYS)}) ({joined})"

    async def in_intervals(function: str, metric: str) -> dict[Key, list[float]]:
        query = by_workload("max", f"{function}({prometheus.select(metric)}[{interval}s])", interval)
        found = await prometheus.over(start, end, interval, query)
        return {_key(series): [value for _, value in series.values] for series in found}

    async def at_the_end(aggregate: str, of_pods: str, seconds: int) -> dict[Key, float]:
        return {
            _key(each): each.value[1] for each in await prometheus.at(end, by_workload(aggregate, of_pods, seconds))
        }

    quantile = f"quantile_over_time({sizes.CORES_QUANTILE}, {prometheus.select(names.BUSY)}[{window}s])"
    shares = f"group by (pod_uid, device_uuid, {with_exported(*_KEYS)}) ({prometheus.select(names.SHARE_MEMORY)})"
    peaks, busy, memory, cores, sharers = await asyncio.gather(
        in_intervals("max_over_time", names.MEMORY),
        in_intervals("avg_over_time", names.BUSY),
        in_intervals("max_over_time", names.SHARE_MEMORY),
        in_intervals("max_over_time", names.SHARE_CORES),
        in_intervals("max_over_time", names.SHARE_CONTAINERS),
    )
    usual_busy, running = await asyncio.gather(at_the_end("max", quantile, window), at_the_end("count", shares, window))
    if not memory:
        raise HamiError(
            f"Prometheus has no container of an NVIDIA card in that window: does it scrape {names.SHARE_MEMORY} from "
            f"the node agents, and {names.BOOKED} from the scheduler filter?"
        )
    items = []
    for key in sorted(memory.keys() & cores.keys()):
        peak_memory, mean_busy = [each / MIB for each in peaks.get(key, ())], [100 * each for each in busy.get(key, ())]
        record = sizes.Record(interval, peak_memory, mean_busy, 100 * usual_busy.get(key, 0), key in sharers)
        share = round(memory[key][-1] / MIB), round(100 * cores[key][-1])
        items.append(dict(zip(_KEYS, key, strict=True)) | _advice(record, *share, int(running.get(key, 0))))
    return items


def _key(series: Series) -> Key:
    return tuple(map(series.label, _KEYS))


def _advice(record: sizes.Record, memory: int, cores: int, running: int) -> Json:
    """`running` counts the shares that the workload has now. The saving is that of them all, or else of one."""
    size, shares = sizes.advise_size(record, memory, cores), max(running, 1)
    return {
        "observed_seconds": round(record.seconds),
        "running": running,
        "memory": memory,
        "peak_memory": math.ceil(max(record.peak_memory)) if record.peak_memory else None,
        "advised_memory": size.memory,
        "saved_memory": shares * (memory - (size.memory or memory)),
        "cores": cores,
        "busy_p95": round(record.usual_busy) if record.mean_busy else None,
        "advised_cores": size.cores,
        "saved_cores": shares * (cores - (size.cores or cores)),
        "withheld": size.withheld,
    }


def _notes(result: Json, window: str) -> Iterator[str]:
    yield f"From the {window} until {result['until']}. Nothing was changed." + " No workload ran." * (
        not result["items"]
    )
    if advised := [item for item in result["items"] if item["saved_memory"] or item["saved_cores"]]:
        saved = _amounts(sum(item["saved_memory"] for item in advised), sum(item["saved_cores"] for item in advised))
        yield f"In all, {saved} could come free. A card has 100 cores."
        yield _RISK


def _amounts(memory: int | None, cores: int | None) -> str:
    return " and ".join(f"{amount:,} {unit}" for amount, unit in ((memory, "MiB"), (cores, "cores")) if amount)


def _table(result: Json) -> list[str]:
    def figure(value: int | None, unit: str = "") -> str:
        return "-" if value is None else f"{value:,}{unit}"

    def verdict(item: Json) -> str:
        if item["withheld"]:
            return f"none, since {item['withheld']}"
        advised = _amounts(item["advised_memory"], item["advised_cores"])
        return (
            f"ask for {advised}, which saves {_amounts(item['saved_memory'], item['saved_cores'])}"
            if advised
            else "keep it"
        )

    rows = (
        [
            *(item[key] for key in _KEYS),
            duration_text(item["observed_seconds"]),
            *(figure(item[name]) for name in ("memory", "peak_memory", "cores")),
            figure(item["busy_p95"], "%"),
            verdict(item),
        ]
        for item in result["items"]
    )
    return table([*map(str.upper, _KEYS), ">OBSERVED", ">MiB", ">PEAK", ">CORES", ">BUSY P95", "ADVICE"], rows)
