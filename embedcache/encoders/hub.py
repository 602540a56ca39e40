"""Finding a model's files, on disk or on the Hugging Face Hub."""

from __future__ import annotations

import json
import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from embedcache.encoders.fingerprint import missing_part, model_files, module_folders, read_json
from embedcache.errors import ModelError, first_line
from embedcache.files import Output, user_cache

log = logging.getLogger(__name__)

_ORGANISATION = "sentence-transformers"
_TIMEOUT_SECONDS = 10
_PRETRAINING_HEADS = ("ForMaskedLM", "ForPreTraining", "ForCausalLM", "LMHeadModel")


@dataclass(frozen=True)
class Located:
    path: Path
    source: str
    commit: str | None = None


def repositories(name: str) -> list[str]:
    """The hub repositories that a name may mean, in the order that they are tried."""
    return [name] if "/" in name else [f"{_ORGANISATION}/{name}", name]


def locate(name: str, revision: str | None = None) -> Located:
    """Return a folder that holds the whole model, downloading only the files that are used."""
    path = Path(name).expanduser()
    if path.exists():
        if path.is_dir() and (part := missing_part(path)):
            raise ModelError(
                f"the model in {path} is incomplete: it lacks {part}; copy or download it again."
            )
        return Located(path.resolve(), str(path.resolve()))
    if path.is_absolute() or name.startswith((".", "~")) or name.count("/") > 1 or "\\" in name:
        raise ModelError(f"the model folder {name} does not exist; check the path.")

    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if revision is not None and len(revision) == 40:  # A commit never changes.
        for snapshot in _snapshots(name, revision):
            if not _gap_in(snapshot):
                return snapshot
    for repository in repositories(name):
        try:
            return _download(repository, revision)
        except ModelError:
            raise
        except Exception as error:  # The hub's client raises its transport's errors too.
            absent, reason = _explain(error, repository)
            if not absent:
                break  # The next name may be another model.
    for snapshot in _snapshots(name, revision):
        if gap := _gap_in(snapshot):
            raise ModelError(
                f"the download of {name} is incomplete: {gap}. It cannot go on, since {reason}"
            )
        log.info("The hub did not give %s, so the copy on this machine is used.", name)
        return snapshot
    raise ModelError(f"the model {name} is not on this machine, and {reason}")


def is_on_disk(name: str, commit: str | None) -> bool:
    """Whether `locate` would find the whole model without asking the hub."""
    if Path(name).expanduser().exists():
        return True
    return commit is not None and any(not _gap_in(each) for each in _snapshots(name, commit))


def _download(repository: str, revision: str | None) -> Located:
    """File by file at one commit, as sentence-transformers does. What is on disk is kept."""
    from huggingface_hub import HfApi, hf_hub_download

    api = HfApi()
    info = api.model_info(repository, revision=revision, timeout=_TIMEOUT_SECONDS)
    commit = str(info.sha)
    names = [sibling.rfilename for sibling in info.siblings or []]
    modules = []
    if "modules.json" in names:
        listed = hf_hub_download(repository, "modules.json", revision=commit)
        modules = read_json(Path(listed), list)
    wanted = model_files(names, module_folders(modules))
    if not wanted:
        raise ModelError(f"{repository} holds no model that can be loaded; check its name.")
    note = Output(_file_list(repository, commit), disposable=True)
    with suppress(OSError), note.writing() as draft:
        draft.write_text(json.dumps(wanted))
    paths = [Path(hf_hub_download(repository, file, revision=commit)) for file in wanted]
    api.resolve_revision(repository, revision=revision)  # Records the branch, for offline use.
    folder = paths[0].parents[wanted[0].count("/")]
    if part := missing_part(folder, has_all_files=True):
        raise ModelError(f"{repository} on the hub lacks {part}; use another model.")
    return Located(folder, repository, commit)


def _explain(error: BaseException, repository: str) -> tuple[bool, str]:
    """Whether the hub has no such repository, and the fault with its remedy."""
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.GatedRepoError):
        return False, (
            f"it is gated; accept its terms at https://huggingface.co/{repository}, then run "
            "`hf auth login` or set HF_TOKEN."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return False, f"{repository} has no such revision; check --revision."
    if status == 429:
        return False, (
            "the hub's rate limit is reached; try again in a few minutes, or raise the limit "
            "with `hf auth login` or HF_TOKEN."
        )
    if status in (401, 403, 404):
        return True, (
            f"the hub does not have it, or keeps it private (status {status}); check the name, "
            "or run `hf auth login` for a private model."
        )
    return False, (
        f"the download failed ({first_line(error)}); check the network and the free space and "
        "run again, or give --model a local folder."
    )


def _snapshots(name: str, revision: str | None) -> list[Located]:
    """What the hub's cache holds under this name, whole or not."""
    from huggingface_hub import try_to_load_from_cache

    found = {}
    for repository in repositories(name):
        for marker in ("modules.json", "config.json"):
            file = try_to_load_from_cache(repository, marker, revision=revision)
            if isinstance(file, str):
                found[repository] = Located(Path(file).parent, repository, Path(file).parent.name)
    return list(found.values())


def _file_list(repository: str, commit: str) -> Path:
    return user_cache() / "downloads" / repository.replace("/", "--") / f"{commit}.json"


def _gap_in(snapshot: Located) -> str | None:
    """What a snapshot lacks. Another program may have fetched only the files that it needed."""
    from huggingface_hub import _CACHED_NO_EXIST, errors, get_cached_repo_tree
    from huggingface_hub import try_to_load_from_cache as cached

    folder, repository, commit = snapshot.path, snapshot.source, str(snapshot.commit)
    wanted = None
    with suppress(errors.CachedRepoTreeNotFoundError):
        tree = get_cached_repo_tree(repository, revision=commit)
        wanted = model_files([file.path for file in tree], set())
    with suppress(OSError, ValueError):
        wanted = json.loads(_file_list(repository, commit).read_bytes())
    absent = (file for file in wanted or () if not (folder / file).is_file())
    if part := next(absent, None) or missing_part(folder, has_all_files=wanted is not None):
        return f"it lacks {part}"
    if wanted is not None or (folder / "modules.json").exists():
        return None
    # Without that file a model is mean-pooled, which is right only if the hub has none.
    architectures = read_json(folder / "config.json", dict).get("architectures") or ()
    if cached(repository, "modules.json", revision=commit) is _CACHED_NO_EXIST or any(
        name.endswith(_PRETRAINING_HEADS) for name in architectures
    ):
        return None
    return f"it lacks modules.json (if the model has none, pass --model {folder})"
