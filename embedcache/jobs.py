"""`build`: settles the spaces, then runs the work here, on several devices or on Ray."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import chain, product
from typing import Any

from embedcache import cluster, processes
from embedcache.building import Builder, BuildReport, Writing
from embedcache.encoders.devices import all_devices, default_precision
from embedcache.errors import UsageError
from embedcache.files import PathLike
from embedcache.keys import Entry, Text
from embedcache.resolve import Model, ModelName, resolve, select_one
from embedcache.spec import DEFAULT_MODEL, Options
from embedcache.store.catalog import Space, cache_root
from embedcache.store.compaction import compact_tiers
from embedcache.store.listing import Listing


def wishes(pool: Any = None, layer: Any = None, **flags: Any) -> list[Options]:
    """The options for each pairing of poolings and layers, either of which may be a list."""
    pools = list(pool) if isinstance(pool, list | tuple) else [pool]
    layers = list(layer) if isinstance(layer, list | tuple | range) else [layer]
    return [Options(*each, **flags) for each in product(pools or [None], layers or [None])]


def build(
    texts: Iterable[Text | Entry],
    shards: PathLike | None = None,
    model: ModelName | None = None,
    *,
    space: Sequence[str | Space] = (),
    revision: str | None = None,
    device: str = "auto",
    part: tuple[int, int] | None = None,
    ray: str | None = None,
    workers: int | None = None,
    dry_run: bool = False,
    keep_texts: bool = True,
    compact: bool = True,
    progress: bool = False,
    **flags: Any,
) -> BuildReport:
    """Encode what the cache lacks. `flags` are `Cache`'s; `pool` and `layer` may be lists.

    `space` adds to stored spaces of one model, in place of the flags. `part=(i, n)` does one
    share of the work. `ray` is a cluster's address, or "local" to start one.
    """
    started = time.perf_counter()
    if part is not None and not (part[1] >= 1 and 0 <= part[0] <= part[1]):
        raise UsageError(f"there is no part {part[0]} of {part[1]}; count from 0 or from 1.")
    if workers is not None and ray is None:
        raise UsageError("--workers counts Ray's actors; add --ray, or list devices with --device.")
    if revision and space:
        raise UsageError("a space has its own revision; give --space or --revision, not both.")
    root = cache_root(shards)
    first_device = device.split(",")[0].strip()
    with ExitStack() as stack:
        if ray is not None and not dry_run:
            stack.enter_context(cluster.connect(ray))
            on_gpus = device != "cpu" and cluster.has_gpus()
            first_device, device = "cpu", "cuda" if on_gpus else "cpu"

        def fresh_precision() -> str:
            on_cluster = ray is not None and device == "cuda"
            precision = "fp16" if on_cluster else default_precision(first_device)
            if part is not None and precision != "fp32":
                raise UsageError(
                    "the parts of a divided build must agree on a precision, whatever their "
                    f"hardware; pass --precision {precision} (or fp32) to each."
                )
            return precision

        if space:
            spaces = [
                each if isinstance(each, Space) else select_one(root, each, None, wish)
                for each in ([space] if isinstance(space, str | Space) else space)
                for wish in wishes(**flags)
            ]
            if len({each.spec.model for each in spaces}) > 1:
                raise UsageError("these spaces are of different models; build each on its own.")
            source = Model.of(spaces[0], first_device, model)
        else:
            source = Model(model or DEFAULT_MODEL, revision, first_device)
            spaces = resolve(
                root, source, wishes(**flags), record=not dry_run, fresh_precision=fresh_precision
            )

        builder = Builder(root, spaces, Writing(keep_texts, compact and part is None), part)
        jobs = builder.jobs(texts)
        if dry_run:
            sum(1 for _ in jobs)
        elif (first := next(jobs, None)) is not None:
            jobs = chain([first], jobs)
            local = spaces[0].origin.kind == "custom"
            devices = [device] if local or ray is not None else all_devices(device)
            if local or (ray is None and len(devices) == 1):
                builder.encode(jobs, source, progress)
            else:
                task = processes.Task(root, spaces, keep_texts, source.name, source.revision)
                del source  # The workers need the memory.
                misses = (job.misses() for job in jobs)
                if ray is None:
                    cut = processes.run(task, misses, devices, progress)
                else:
                    cut = cluster.run(task, misses, device, workers, progress)
                builder.report.truncated += cut  # Only now: reading the misses counts some too.
                builder.report.encoded = builder.report.missing
                for each in spaces if compact and part is None else ():
                    compact_tiers(Listing(root / each.id))
    builder.report.seconds = round(time.perf_counter() - started, 3)
    return builder.report
