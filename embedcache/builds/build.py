"""`build`: settles the spaces, then runs the work here, on several devices or on Ray."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from embedcache.builds import cluster
from embedcache.builds import workers as processes
from embedcache.builds.remaining import Workload
from embedcache.builds.stream import Builder, BuildReport, PlacedChunk, sampled
from embedcache.encoders.custom import CustomEncoder
from embedcache.encoders.model import Model, ModelName
from embedcache.encoders.progress import progress_of
from embedcache.encoders.remote import Upstream, origin_of, with_upstream
from embedcache.errors import UsageError
from embedcache.files import PathLike
from embedcache.keys import Entry, Text
from embedcache.lookup import Writing
from embedcache.selection import Purpose, resolve
from embedcache.spec import DEFAULT_MODEL, Options, option_grid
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
    model = with_upstream(model, upstream)
    job = _Job(
        root=cache_root(shards),
        grid=option_grid(**flags),
        writing=Writing(keep_texts, compact and part is None),
        device=device,
        part=part,
        ray=None if dry_run else ray,
        workers=workers,
        dry_run=dry_run,
    )
    with job.connected():
        sample, entries = sampled(texts)
        if space:
            job.select_spaces(space, model, sample)
        else:
            job.select_model(model or DEFAULT_MODEL, revision, sample)
        if not dry_run:
            job.mark_spaces(trial)
        report = job.run(entries, texts, progress)
    report.seconds = round(time.perf_counter() - started, 3)
    return report


@dataclass
class _Job:
    """One build. Either of its `select` methods sets its model and its spaces."""

    root: Path
    grid: list[Options]
    writing: Writing
    device: str
    part: tuple[int, int] | None
    ray: str | None
    workers: int | None
    dry_run: bool
    is_width_known: bool = True
    model: Model = field(init=False)
    spaces: list[Space] = field(init=False)

    def connected(self) -> AbstractContextManager[None]:
        return nullcontext() if self.ray is None else cluster.connect(self.ray)

    @property
    def own_device(self) -> str:
        """Where this process loads the model, if it has to."""
        return self.device.split(",")[0].strip() if self.ray is None else "cpu"

    @property
    def worker_device(self) -> str:
        return self.device if self.ray is None else cluster.worker_device(self.device)

    def select_spaces(
        self, names: Sequence[str | Space], model: ModelName | None, sample: list[Text]
    ) -> None:
        self.spaces = [
            name if isinstance(name, Space) else resolve(self.root, options, space=name).one(sample)
            for name in ([names] if isinstance(names, str | Space) else names)
            for options in self.grid
        ]
        if len({space.spec.model for space in self.spaces}) > 1:
            raise UsageError("these spaces are of different models; build each on its own.")
        self.model = Model.of(self.spaces[0].origin, self.own_device, model)

    def select_model(self, name: ModelName, revision: str | None, sample: list[Text]) -> None:
        self.model = model = Model(name, revision, self.own_device)
        if not isinstance(name, CustomEncoder | Upstream):
            elsewhere = processes.inspect_apart if self.ray is None else cluster.inspect_on_gpu
            model.inspect_elsewhere = partial(elsewhere, device=self.worker_device)
        api = model.upstream
        if self.dry_run and api and not resolve(self.root, model=api, required=False).spaces:
            # Asking for the width would cost money.
            self.is_width_known = api.dimensions is not None
            model.pin(origin_of(api, api.dimensions or self.grid[0].dim or 1))
        purpose: Purpose = "plan" if self.dry_run else "encode"
        candidates = (
            resolve(self.root, options, model, purpose=purpose, new_precision=self._new_precision)
            for options in self.grid
        )
        self.spaces = [each.one(sample) for each in candidates]

    def _new_precision(self) -> str:
        on_gpus = self.ray is not None and self.worker_device != "cpu"
        precision = self.model.inspect().precision if on_gpus else self.model.default_precision()
        if self.part is not None and precision != "fp32":
            raise UsageError(
                "the parts of a divided build must agree on a precision, whatever their "
                f"hardware; pass --precision {precision} (or fp32) to each."
            )
        return precision

    def mark_spaces(self, trial: bool) -> None:
        """A trial marks only the spaces that it makes, and any other build clears the mark."""
        for space in self.spaces:
            folder = self.root / space.id
            if folder.exists() and space.spec.precision != "fp32" and self.grid[0].auto_precision:
                log.info("Using the cached %s space %s.", space.spec.precision, space.id)
            with suppress(OSError):  # A read-only cache may still hold all the texts.
                if not trial:
                    (folder / TRIAL_MARK).unlink(missing_ok=True)
                elif not folder.exists():
                    folder.mkdir(parents=True)
                    (folder / TRIAL_MARK).touch()

    def run(self, entries: Iterator[Entry], source: object, progress: bool) -> BuildReport:
        """`source` is what the entries are read from, which may tell their number."""
        new_builder = partial(Builder, self.root, self.spaces, self.writing, self.part)
        builder = new_builder()
        workload = Workload(source, builder.report, self.part[1] if self.part else 1)
        chunks = workload.watch(builder.chunks(entries))
        if self.dry_run:
            sum(1 for _ in chunks)
        elif (first := next(chunks, None)) is not None:
            devices = self._worker_devices()
            if progress:
                workload.count(new_builder)
            with progress_of(workload.total, progress) as advance:
                if devices:
                    self._encode_in_workers(builder, chain([first], chunks), devices, advance)
                else:
                    advance = _advising(advance, self.model, self.spaces, progress)
                    builder.encode(chain([first], chunks), self.model, advance)
        if not self.is_width_known:
            log.info("The API's width is not known yet, so the disk needed leaves out the vectors.")
            builder.report.spaces = []
        return builder.report

    def _worker_devices(self) -> list[str]:
        """Empty where this process does the encoding."""
        if self.spaces[0].origin.kind in ("custom", "upstream"):
            return []
        if self.ray is not None:
            return [self.worker_device]
        devices = processes.working(self.device)
        return devices if len(devices) > 1 else []

    def _encode_in_workers(
        self,
        builder: Builder,
        chunks: Iterator[PlacedChunk],
        devices: list[str],
        advance: Callable[[int], None],
    ) -> None:
        task = processes.Task(
            self.root, self.spaces, self.writing.keep_texts, self.model.name, self.model.revision
        )
        del self.model  # The workers need the memory.
        misses = (chunk.missing_entries() for chunk in chunks)
        if self.ray is None:
            truncated = processes.run(task, misses, devices, advance)
        else:
            truncated = cluster.run(task, misses, devices[0], self.workers, advance)
        builder.report.truncated += truncated  # Only now: reading the misses counts some too.
        builder.report.encoded = builder.report.missing
        if self.writing.compact:
            for space in self.spaces:
                compact_tiers(Listing(self.root / space.id))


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
