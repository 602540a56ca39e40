"""A build on Ray Data: a pool of encoder actors writes shards straight into a shared folder."""

from __future__ import annotations

import logging
import os
import pickle
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from itertools import islice
from typing import Any

from embedcache.builds.workers import Task, Worker
from embedcache.errors import EmbedcacheError, StoreError, UsageError, first_line, require
from embedcache.keys import Entry

_CPUS_PER_ACTOR = 4
_TASK_TEXTS = {"cpu": 512, "cuda": 8192}
_WAVE_TASKS = 512  # The driver holds one wave of texts, and actors load the model once a wave.


@contextmanager
def connect(address: str) -> Iterator[None]:
    """Use the running connection, join the cluster at `address`, or start a "local" one."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address == "local":
        # Despite its name, this keeps Ray on loopback on every system.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    ray = require("ray", "ray")
    require("ray.data", "ray")
    if ray.is_initialized():
        yield
        return
    with redirect_stdout(sys.stderr):  # Standard output is kept for results.
        try:
            if address == "local":
                _start_local(ray)
            else:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError) as error:
            raise UsageError(
                f"cannot reach Ray at {address} ({first_line(error)}); check --ray."
            ) from error
        try:
            yield
        finally:
            ray.shutdown()


def _start_local(ray: Any) -> None:
    from unittest.mock import patch

    # Even with the dashboard and usage reports off, Ray starts a server that asks the cloud
    # providers' metadata addresses where it runs, and no setting stops it. We do not need it.
    with patch("ray._private.node.Node.start_api_server"):
        ray.init(
            "local",
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            _node_ip_address="127.0.0.1",
        )


def has_gpus() -> bool:
    return bool(require("ray", "ray").cluster_resources().get("GPU"))


def run(
    task: Task, misses: Iterator[list[Entry]], device: str, workers: int | None, progress: bool
) -> int:
    """Return how many texts were truncated. Ray restarts a dead actor and repeats its task."""
    from tqdm import tqdm

    ray = require("ray", "ray")
    resources = ray.cluster_resources()
    cpus = int(resources["CPU"])
    if device == "cuda":
        count, needs = workers or int(resources["GPU"]), {"num_gpus": 1}
    else:
        count = min(cpus, workers or max(1, cpus // _CPUS_PER_ACTOR))
        needs = {"num_cpus": min(_CPUS_PER_ACTOR, cpus // count)}
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)

    size = _TASK_TEXTS[device]
    shares = (part[i : i + size] for part in misses for i in range(0, len(part), size))
    truncated = 0
    with _marker(task) as marker, tqdm(unit="text", disable=None if progress else True) as bar:
        while wave := [{"share": pickle.dumps(share)} for share in islice(shares, _WAVE_TASKS)]:
            results = ray.data.from_items(wave, override_num_blocks=len(wave)).map(
                EncoderActor,
                fn_constructor_args=(task, device, marker),
                compute=ray.data.ActorPoolStrategy(size=min(count, len(wave))),
                **needs,
            )
            for result in results.iter_rows():
                if result["error"]:
                    raise EmbedcacheError(result["error"])
                truncated += int(result["truncated"])
                bar.update(int(result["texts"]))
    return truncated


@contextmanager
def _marker(task: Task) -> Iterator[str]:
    """A file by which each actor can tell that it sees the driver's folder, not its own disk."""
    task.root.mkdir(parents=True, exist_ok=True)
    path = task.root / f".ray-{secrets.token_hex(8)}"
    path.touch()
    try:
        yield str(path)
    finally:
        path.unlink(missing_ok=True)


class EncoderActor:
    def __init__(self, task: Task, device: str, marker: str) -> None:
        self._root = task.root
        self._worker = Worker(task, device)
        self._marker = marker

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        entries = pickle.loads(row["share"])
        try:
            if not os.path.exists(self._marker):
                raise StoreError(f"a worker cannot see {self._root}; use a shared folder.")
            truncated = self._worker.encode(entries)
        except EmbedcacheError as error:
            return {"texts": 0, "truncated": 0, "error": str(error)}
        return {"texts": len(entries), "truncated": truncated, "error": ""}
