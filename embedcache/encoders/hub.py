"""Finding a model's files, on disk or on the Hugging Face Hub."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path

from embedcache.encoders.fingerprint import has_weights, model_files, module_folders
from embedcache.errors import ModelError, first_line

_ORGANISATION = "sentence-transformers"
_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class Located:
    path: Path
    source: str
    commit: str | None = None


def repositories(name: str) -> list[str]:
    """The hub repositories that a name may mean, in the order that they are tried."""
    return [name] if "/" in name else [f"{_ORGANISATION}/{name}", name]


def locate(name: str, revision: str | None = None) -> Located:
    """Return a folder that holds the model, downloading only the files that are used."""
    path = Path(name).expanduser()
    if path.exists():
        return Located(path.resolve(), str(path.resolve()))
    if path.is_absolute() or name.startswith((".", "~")) or name.count("/") > 1 or "\\" in name:
        raise ModelError(f"the model folder {name} does not exist; check the path.")

    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    pinned = revision is not None and len(revision) == 40
    attempts = (_cached, _download) if pinned else (_download, _cached)
    reason = "not found"
    for attempt in attempts:
        for repository in repositories(name):
            try:
                folder = attempt(repository, revision)
            except Exception as error:  # The hub's client raises its transport's errors too.
                if attempt is _download:
                    reason = first_line(error)
                    if getattr(error, "response", None) is None:
                        break  # No answer at all: a second name would only wait again.
                continue
            return Located(folder, repository, folder.name)
    raise ModelError(
        f"the model {name} is not on this machine and could not be downloaded ({reason}). "
        "Check its name and the network, or give --model another name or a local folder."
    )


def _download(repository: str, revision: str | None) -> Path:
    from huggingface_hub import HfApi, hf_hub_download, snapshot_download

    info = HfApi().model_info(repository, revision=revision, timeout=_TIMEOUT_SECONDS)
    names = [sibling.rfilename for sibling in info.siblings or []]
    modules = []
    if "modules.json" in names:
        listed = hf_hub_download(repository, "modules.json", revision=info.sha)
        modules = json.loads(Path(listed).read_bytes())
    wanted = model_files(names, module_folders(modules))
    return Path(snapshot_download(repository, revision=revision, allow_patterns=wanted))


def _cached(repository: str, revision: str | None) -> Path:
    from huggingface_hub import try_to_load_from_cache

    for marker in ("modules.json", "config.json"):
        file = try_to_load_from_cache(repository, marker, revision=revision)
        if isinstance(file, str) and has_weights(Path(file).parent):
            return Path(file).parent
    raise FileNotFoundError(repository)
