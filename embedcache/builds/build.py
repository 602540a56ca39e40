"""`build`: settles the spaces, then runs the work here, on several devices or on Ray."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain
from typing import Any

from embedcache.builds import cluster
from embedcache.builds import workers as processes
from embedcache.builds.stream import Builder, BuildReport, sampled
from embedcache.encoders.custom import CustomEncoder
from embedcache.encoders.model import Model, ModelName
from embedcache.encoders.progress import progress_of
from embedcache.encoders.remote import Upstream, origin_of, with_upstream
from embedcache.errors import UsageError
from embedcache.files import PathLike
from embedcache.keys import Entry, Text
from embedcache.lookup import Writing
from embedcache.selection import fitting, for_encoding, prefer
from embedcache.spec import DEFAULT_MODEL, option_grid
from embedcache.store.catalog import TRIAL_MARK, Space, cache_root
from embedcache.store.compaction import compact_tiers
from embedcache.store.listing import Listing

log = logging.getLogger(__name__)

_LONG_SECONDS = 60.0


def build(
    texts: Iterable[Text | Entry],
    shards: PathLike | None = None,
    model: ModelName | None = None,
    *,
    space: Sequence[str | Space] = (),
    revision: str | None = None,
    upstream: str | None = None,
    device: str = "auto",
    part: tuple[int, int] | None = None,
    ray: str | None = None,
    workers: int | None = None,
    dry_run: bool = False,
    keep_texts: bool = True,
    compact: bool = True,
    progress: bool = False,
    trial: bool = False,
    **flags: Any,
) -> BuildReport:
    """Encode what the cache lacks. `flags` are `Cache`'s; `pool` and `layer` may be lists.

    `space` adds to stored spaces of one model, in place of the flags. `part=(i, n)` does one
    share of the work. `ray` is a cluster's address, or "local" to start one. A space that is
    made with `trial`, as `compare`'s are, is not selected unasked while another fits.
    """
    started = time.perf_counter()
    if part is not None and not (part[1] >= 1 and 0 <= part[0] <= part[1]):
        raise UsageError(f"there is no part {part[0]} of {part[1]}; count from 0 or from 1.")
    if workers is not None and ray is None:
        raise UsageError("--workers counts Ray's actors; add --ray, or list devices with --device.")
    if revision and space:
        raise UsageError("a space has its own revision; give --space or --revision, not both.")
    root, model = cache_root(shards), with_upstream(model, upstream)
    width_known = True
    first_device = device.split(",")[0].strip()
    with ExitStack() as stack:
        if on_ray := ray is not None and not dry_run:
            stack.enter_context(cluster.connect(str(ray)))
            first_device, device = "cpu", cluster.worker_device(device)

        def new_precision() -> str:
            on_gpus = on_ray and device != "cpu"
            precision = source.inspect().precision if on_gpus else source.default_precision()
            if part is not None and precision != "fp32":
                raise UsageError(
                    "the parts of a divided build must agree on a precision, whatever their "
                    f"hardware; pass --precision {precision} (or fp32) to each."
                )
            return precision

        grid, (sample, entries) = option_grid(**flags), sampled(texts)
        if space:
            spaces = [
                each
                if isinstance(each, Space)
                else prefer(root, fitting(root, o, None, each), sample)
                for each in ([space] if isinstance(space, str | Space) else space)
                for o in grid
            ]
            if len({each.spec.model for each in spaces}) > 1:
                raise UsageError("these spaces are of different models; build each on its own.")
            source = Model.of(spaces[0].origin, first_device, model)
        else:
            source = Model(model or DEFAULT_MODEL, revision, first_device)
            if not isinstance(model, CustomEncoder | Upstream):
                elsewhere = cluster.inspect_on_gpu if on_ray else processes.inspect_apart
                source.inspect_elsewhere = partial(elsewhere, device=device)
            if (
                dry_run
                and (api := source.upstream)
                and not fitting(root, None, api, required=False)
            ):
                # Asking for the width would cost money.
                width_known = api.dimensions is not None
                source.pin(origin_of(api, api.dimensions or grid[0].dim or 1))
            found = for_encoding(
                root, grid, source, record=not dry_run, new_precision=new_precision
            )
            spaces = [prefer(root, c, sample, o) for c, o in zip(found, grid, strict=True)]
        for each in spaces:
            folder = root / each.id
            if folder.exists() and each.spec.precision != "fp32" and grid[0].auto_precision:
                log.info("Joining the %s space %s.", each.spec.precision, each.id)
            with suppress(OSError):  # A read-only cache may still hold all the texts.
                if not (trial or dry_run):
                    (folder / TRIAL_MARK).unlink(missing_ok=True)
                elif not (dry_run or folder.exists()):
                    folder.mkdir(parents=True)
                    (folder / TRIAL_MARK).touch()

        builder = Builder(root, spaces, Writing(keep_texts, compact and part is None), part)
        chunks = builder.chunks(entries)
        if dry_run:
            sum(1 for _ in chunks)
        elif (first := next(chunks, None)) is not None:
            chunks = chain([first], chunks)
            local = spaces[0].origin.kind in ("custom", "upstream")
            devices = [device] if local or on_ray else processes.working(device)
            advance = stack.enter_context(progress_of(partial(builder.expected, texts), progress))
            if local or (not on_ray and len(devices) == 1):
                builder.encode(chunks, source, _advising(advance, source, spaces, progress))
            else:
                task = processes.Task(root, spaces, keep_texts, source.name, source.revision)
                del source  # The workers need the memory.
                misses = (chunk.missing_entries() for chunk in chunks)
                if on_ray:
                    cut = cluster.run(task, misses, device, workers, advance)
                else:
                    cut = processes.run(task, misses, devices, advance)
                builder.report.truncated += cut  # Only now: reading the misses counts some too.
                builder.report.encoded = builder.report.missing
                for each in spaces if compact and part is None else ():
                    compact_tiers(Listing(root / each.id))
    if not width_known:
        log.info("The API's width is not known yet, so the disk needed leaves out the vectors.")
        builder.report.spaces = []
    builder.report.seconds = round(time.perf_counter() - started, 3)
    return builder.report


def _advising(
    advance: Callable[[int], None], model: Model, spaces: list[Space], wanted: bool
) -> Callable[[int], None]:
    """Wrap `advance` so that a build that proves to be long says once what would be faster."""
    due = time.monotonic() + _LONG_SECONDS if wanted else math.inf

    def advised(count: int) -> None:
        nonlocal due
        advance(count)
        if time.monotonic() >= due:
            due = math.inf
            if advice := model.advice(spaces[0].spec):
                log.info("%s", advice)

    return advised
