"""run.json: all that is known about a run, and the hashes of its files."""

from __future__ import annotations

import hashlib
import json
import shutil
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import embedcache
from embedcache import InputError, Space
from trainers.data.fields import Field
from trainers.runs.upgrade import upgrade_record
from trainers.tasks import TASKS, Task
from trainers.tasks.other import WithOther

VERSION = 2
RUN_FILE = "run.json"
HELD_OUT = "held-out"  # The folder of predictions. Scoring needs none, so a bundle leaves it out.
ENCODERS = "encoders"  # The folder that makes a run a bundle.
PLOTS = "loss.svg", "predictions.svg"


@dataclass(frozen=True)
class Run:
    trainer: str
    settings: dict[str, Any]
    preset: str | None
    seed: int
    spaces: list[Space]
    shards: str
    target: str | None
    data: dict[str, Any]  # for each part: its sources, its number of pairs, and its hash
    label_range: tuple[float, float] = (0, 1)
    whole_labels: bool = False
    metrics: dict[str, Any] = field(default_factory=dict)
    curves: dict[str, list[float]] = field(default_factory=dict)
    tried: list[dict[str, Any]] = field(default_factory=list)
    version: str = embedcache.__version__
    task: str = "score"
    paired: bool = True  # Whether it reads pairs of texts, or single ones.
    classes: tuple[str, ...] = ()
    positive: str | None = None  # Of two classes; in format 1, the second.
    threshold: float | None = None
    thresholds: tuple[float, ...] = ()  # Each class's own, for multi-label.
    other: str | None = None  # The last class, if that is the answer for "none of these".
    coverage: float | None = None
    ranked_by: str | None = None  # The metric.
    fields: list[dict[str, Any]] = field(default_factory=list)  # Each one's name and kind.
    created: str | None = None  # In ISO 8601.
    seconds: float | None = None
    command: str | None = None
    columns: dict[str, Any] = field(default_factory=dict)  # The column flags.
    changed: list[str] = field(default_factory=list)  # The settings that were given, by name.
    tuned: list[dict[str, Any]] = field(default_factory=list)  # What `tune` tried, best first.
    rows: dict[str, str] = field(default_factory=dict)  # The hash of each part's scored rows.
    held_out: dict[str, str] = field(default_factory=dict)  # Each of those files' hash.
    untried: int = 0  # The candidates of `auto` that its budget left no time for.
    truncated: int = 0  # The texts that were cut to an encoder's window.

    def make_task(self) -> Task:
        task = TASKS[self.task].from_record(vars(self))
        task = task if self.other is None else WithOther.beside(task, self.other, self.coverage)
        fields = tuple(Field(**each) for each in self.fields)
        return replace(task, metric=self.ranked_by or task.metric, fields=fields)

    @property
    def signature(self) -> str:
        """What a score can be cited with."""
        ids = "+".join(space.id for space in self.spaces)
        space = hashlib.sha256(ids.encode()).hexdigest() if len(self.spaces) > 1 else ids or "none"
        data = "+".join(part["sha256"][:4] for part in self.data.values())
        trainer = self.trainer + (f"/{self.preset}" if self.preset else "")
        settings = self.settings | ({"untried": self.untried} if self.untried else {})
        settings |= {"other": self.other, "coverage": self.coverage} if self.other else {}
        return (
            f"data:{data}|space:{space[:4]}|trainer:{trainer}"
            f"|settings:{_checksum(settings)[:6]}|seed:{self.seed}|v:{self.version}"
        )

    @property
    def encoder(self) -> str | None:
        """The names of the models that it reads or fine-tunes."""
        names = dict.fromkeys(space.origin.name for space in self.spaces)
        return " + ".join(names) or self.settings.get("model")

    @property
    def kept_epoch(self) -> int | None:
        """Counted from 1, for a trainer that has epochs."""
        if "epochs" not in self.settings or not self.curves:
            return None
        if self.settings["keep_best"] and (losses := self.curves.get("dev")):
            return losses.index(min(losses)) + 1
        return len(self.curves["train"])

    def metric(self, part: str) -> str:
        """The name of that part's headline figure."""
        return self.metrics.get(part, {}).get("metric") or self.make_task().metric

    def leaks(self, part: str) -> int:
        """How many of that part's scored rows were trained on, as with --keep-leaks."""
        scores = self.metrics[part]
        all_scored = scores["n"] == self.data.get(part, {}).get("pairs")
        return int(scores.get("seen", 0)) if all_scored else 0

    def scored_rows(self, part: str) -> str:
        """Equal for two runs only if they scored that part on the same rows and labels."""
        if part in self.rows or part in self.data:
            return self.rows.get(part) or self.data[part]["sha256"]
        # An older run's holdout follows from these. Without one, its folds cover every row.
        digest, share = self.data["train"]["sha256"], self.settings["holdout"]
        whole = self.metrics[part]["n"] == self.data["train"]["pairs"]
        return digest if whole else f"{digest} {share} {self.seed} {self.version}"

    def write(self, folder: Path) -> None:
        """Add run.json to a folder that holds the model's files."""
        files = [path for path in _files(folder) if path.name not in PLOTS]
        fields = {"format": VERSION, **asdict(self), "files": {}}
        for path in files:
            hashes = fields["held_out" if path.parts[0] == HELD_OUT else "files"]
            hashes[path.as_posix()] = _hash(folder / path)
        fields["checksum"] = _checksum(fields)
        (folder / RUN_FILE).write_text(json.dumps(fields, indent=1, allow_nan=False) + "\n")
        for path in files:  # safetensors makes its files private, whatever the umask.
            shutil.copymode(folder / RUN_FILE, folder / path)

    @staticmethod
    def read(folder: Path, model: bool = True) -> Run:
        """With `model`, the model's files are checked too."""
        run, hashes = _read(folder)
        check_files(folder, hashes if model else {})
        return run


def _read(folder: Path) -> tuple[Run, dict[str, str]]:
    path = folder / RUN_FILE
    if not path.is_file():
        fault = "is not a run" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {fault}; give the --out folder of `embedcache train`.")
    try:
        fields = json.loads(path.read_bytes())
        stored, actual = fields.pop("checksum", None), _checksum(fields)
        if (version := fields.pop("format")) in (1, VERSION):
            if stored not in (None, actual):
                raise ValueError("it does not match its checksum")
            hashes, spaces = fields.pop("files"), list(map(Space.from_json, fields["spaces"]))
            return replace(Run(**upgrade_record(fields)), spaces=spaces), hashes
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({error}); copy the run again.") from error
    raise InputError(f"{path} has format {version}, and we read {VERSION}; upgrade embedcache.")


def owned_files(folder: Path) -> list[str] | None:
    """What we wrote into a run or a bundle; None if the folder is neither."""
    try:
        run, hashes = _read(folder)
    except InputError:
        return None
    encoders = (Path(ENCODERS, space.spec.model[:16]) for space in run.spaces)
    bundled = [(place / path).as_posix() for place in encoders for path in _files(folder / place)]
    return [RUN_FILE, *PLOTS, *hashes, *run.held_out, *bundled]


def check_files(folder: Path, hashes: dict[str, str]) -> None:
    for name, digest in hashes.items():
        if not (folder / name).is_file() or _hash(folder / name) != digest:
            raise InputError(f"{folder / name} is missing or damaged; copy the run again.")


def _checksum(fields: dict[str, Any]) -> str:
    """It leaves out `shards`, which may be edited when the cache moves."""
    covered = {name: value for name, value in fields.items() if name != "shards"}
    return hashlib.sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()


def _files(folder: Path) -> list[Path]:
    return sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())


def _hash(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
