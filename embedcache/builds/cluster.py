"""A build on Ray Data: a pool of encoder actors writes shards straight into a shared folder."""

from __future__ import annotations

import logging
import os
import pickle
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from itertools import islice
from typing import Any

from embedcache.builds.workers import Task, Worker, inspect
from embedcache.encoders.devices import pick_device
from embedcache.encoders.model import Inspection, Model
from embedcache.errors import EmbedcacheError, StoreError, UsageError, first_line, require
from embedcache.keys import Entry

log = logging.getLogger(__name__)

_CPUS_PER_ACTOR = 4
_CPU_TASK_TEXTS = 512
_GPU_TASK_TEXTS = 8192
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


def worker_device(device: str) -> str:
    """A worker sees only its own card. What Ray calls a GPU need not be CUDA's, so `auto` stays."""
    if device == "cpu" or not require("ray", "ray").cluster_resources().get("GPU"):
        return "cpu"
    return device.split(",")[0].split(":")[0].strip()


def inspect_on_gpu(model: Model, device: str) -> Inspection | None:
    """The driver may have no GPU, so a worker that has one chooses the precision."""
    if device == "cpu":
        return None
    ray = require("ray", "ray")
    task = ray.remote(num_gpus=1)(inspect).remote(model.name, model.revision, device, model.origin)
    try:
        return ray.get(task)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None


def run(
    task: Task,
    misses: Iterator[list[Entry]],
    device: str,
    workers: int | None,
    advance: Callable[[int], None],
) -> int:
    """Return how many texts were truncated. Ray restarts a dead actor and repeats its task."""
    ray = require("ray", "ray")
    resources = ray.cluster_resources()
    cpus = int(resources["CPU"])
    if device != "cpu":
        count, needs = workers or int(resources["GPU"]), {"num_gpus": 1}
    else:
        count = min(cpus, workers or max(1, cpus // _CPUS_PER_ACTOR))
        needs = {"num_cpus": min(_CPUS_PER_ACTOR, cpus // count)}
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)

    size = _CPU_TASK_TEXTS if device == "cpu" else _GPU_TASK_TEXTS
    shares = (part[i : i + size] for part in misses for i in range(0, len(part), size))
    truncated, has_warned = 0, device == "cpu"
    with _marker(task) as marker:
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
                advance(int(result["texts"]))
                if result["device"] == "cpu" and not has_warned:
                    log.warning("Torch cannot use a worker's GPU, so that worker uses its CPU.")
                    has_warned = True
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
        self._marker, self._device = marker, device

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        entries = pickle.loads(row["share"])
        try:
            if not os.path.exists(self._marker):
                raise StoreError(f"a worker cannot see {self._root}; use a shared folder.")
            self._device = pick_device(self._device)
            truncated = self._worker.encode(entries)
        except EmbedcacheError as error:
            return {"texts": 0, "truncated": 0, "device": "", "error": str(error)}
        return {"texts": len(entries), "truncated": truncated, "device": self._device, "error": ""}
