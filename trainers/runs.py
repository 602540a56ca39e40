"""A run on disk: a folder with a trained model and all that is known about it."""

from __future__ import annotations

import hashlib
import json
import shutil
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import embedcache
from embedcache import InputError, Space, UsageError
from embedcache.encoders import model_files
from embedcache.files import PathLike, check_folder, staged
from trainers.data.scale import Scale
from trainers.tasks import CLASS_TASKS, Scores, Task

VERSION = 1
RUN_FILE = "run.json"
HELD_OUT = "held-out"  # The folder of predictions. Scoring needs none, so a bundle leaves it out.
_ENCODERS = "encoders"


@dataclass(frozen=True)
class Run:
    trainer: str
    settings: dict[str, Any]
    preset: str | None
    seed: int
    spaces: list[Space]
    shards: str
    target: str | None
    label_range: tuple[float, float]
    whole_labels: bool
    data: dict[str, Any]  # for each part: its sources, its number of pairs, and its hash
    metrics: dict[str, Any] = field(default_factory=dict)
    curves: dict[str, list[float]] = field(default_factory=dict)
    tried: list[dict[str, Any]] = field(default_factory=list)
    version: str = embedcache.__version__
    task: str = "score"
    paired: bool = True  # Whether it reads pairs of texts, or single ones.
    classes: tuple[str, ...] = ()
    threshold: float | None = None
    created: str | None = None  # In ISO 8601.
    seconds: float | None = None
    command: str | None = None
    columns: dict[str, Any] = field(default_factory=dict)  # The column flags.
    changed: list[str] = field(default_factory=list)  # The settings that were given, by name.
    tuned: list[dict[str, Any]] = field(default_factory=list)  # What `tune` tried, best first.
    rows: dict[str, str] = field(default_factory=dict)  # The hash of each part's scored rows.
    held_out: dict[str, str] = field(default_factory=dict)  # Each of those files' hash.

    def make_task(self) -> Task:
        if self.task == "score":
            return Scores(Scale(*self.label_range, self.whole_labels))
        return CLASS_TASKS[self.task](tuple(self.classes), self.threshold)

    @property
    def signature(self) -> str:
        """What a score can be cited with."""
        ids = "+".join(space.id for space in self.spaces)
        space = hashlib.sha256(ids.encode()).hexdigest() if len(self.spaces) > 1 else ids or "none"
        data = "+".join(part["sha256"][:4] for part in self.data.values())
        trainer = self.trainer + (f"/{self.preset}" if self.preset else "")
        return (
            f"data:{data}|space:{space[:4]}|trainer:{trainer}"
            f"|settings:{_checksum(self.settings)[:6]}|seed:{self.seed}|v:{self.version}"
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
        files = [path for path in _files(folder, held_out=True) if path.suffix != ".svg"]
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
        path = folder / RUN_FILE
        if not path.is_file():
            fault = "is not a run" if folder.exists() else "does not exist"
            raise InputError(f"{folder} {fault}; give the --out folder of `embedcache train`.")
        try:
            fields = json.loads(path.read_bytes())
            stored, actual = fields.pop("checksum", None), _checksum(fields)
            if (version := fields.pop("format")) == VERSION:
                if stored not in (None, actual):
                    raise ValueError("it does not match its checksum")
                hashes = fields.pop("files")
                run = Run(**fields | {"spaces": list(map(Space.from_json, fields["spaces"]))})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged ({error}); copy the run again.") from error
        if version != VERSION:
            raise InputError(
                f"{path} has format {version}, and we read {VERSION}; upgrade embedcache."
            )
        check_files(folder, hashes if model else {})
        return run


def check_files(folder: Path, hashes: dict[str, str]) -> None:
    for name, digest in hashes.items():
        if not (folder / name).is_file() or _hash(folder / name) != digest:
            raise InputError(f"{folder / name} is missing or damaged; copy the run again.")


def _checksum(fields: dict[str, Any]) -> str:
    """It leaves out `shards`, which may be edited when the cache moves."""
    covered = {name: value for name, value in fields.items() if name != "shards"}
    return hashlib.sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()


def _files(folder: Path, held_out: bool = False) -> list[Path]:
    paths = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return [path for path in paths if held_out or path.parts[0] != HELD_OUT]


def read_files(folder: Path) -> dict[str, bytes]:
    return {path.as_posix(): (folder / path).read_bytes() for path in _files(folder)}


def rename_to_free(folder: Path, name: Path) -> Path:
    """Rename a run to `name`, or else to the first free one of `name-2`, `name-3` and so on."""
    for number in count(1):
        path = name if number == 1 else name.with_name(f"{name.name}-{number}")
        try:
            if not path.exists():
                folder.rename(path)
                break
        except OSError:  # A rename never replaces a full folder, so a racing run is safe.
            if not path.exists():
                raise
    return path


def _hash(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def bundled_models(folder: Path, run: Run) -> dict[str, Path]:
    """The encoders that travel with a run, by their content's hash."""
    paths = {s.spec.model: folder.resolve() / _ENCODERS / s.spec.model[:16] for s in run.spaces}
    return {content: path for content, path in paths.items() if path.is_dir()}


def bundle(run: PathLike, out: PathLike, overwrite: bool = False) -> None:
    """Copy a run with its encoders and without its held-out rows, for use with no network."""
    folder = Path(run)
    record = Run.read(folder)
    check_folder(out, overwrite, RUN_FILE, [run])
    if Path(out).resolve().is_relative_to(folder.resolve()):
        raise UsageError(f"{out} lies inside the run; choose a folder beside it.")
    with staged(out, folder=True) as draft:
        for path in _files(folder):  # Not `copytree`, which keeps modes and so ignores the umask.
            (draft / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(folder / path, draft / path)
        for space in record.spaces:
            if not (target := draft / _ENCODERS / space.spec.model[:16]).exists():
                model_files.copy_model(space.origin, target)
