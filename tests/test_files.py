"""An output appears whole, and replaces nothing but what we wrote."""

import errno
import json
import os
import signal
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest
from helpers import cli, spawn

from embedcache import UsageError
from embedcache.files import Output

OLD = {"model": "old", "parts/a": "old", "gone/b": "old"}
NEW = {"model": "new", "parts/a": "new"}
NOTES = {"notes.txt": "mine", "parts/notes.txt": "mine", "inner/model": "another run"}


def owned(folder):
    path = folder / "list"
    return [*json.loads(path.read_text()), "list"] if path.exists() else None


def put(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def save(output, files):
    with output.writing() as draft:
        put(draft, files | {"list": json.dumps(list(files))})


def contents(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file() and path.name != "list"]
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def test_overwriting_keeps_all_that_is_the_users():
    save(Output("run", owned=owned), OLD)
    put("run", NOTES), put("elsewhere", {"data": "mine"})
    os.mkdir("run/empty"), os.symlink("../elsewhere", "run/link"), os.chmod("run", 0o700)
    with pytest.raises(UsageError, match="pass --overwrite"):
        Output("run", owned=owned)
    save(Output("run", True, owned=owned), NEW)
    assert contents("run") == NEW | NOTES and contents("elsewhere") == {"data": "mine"}
    assert {*os.listdir("run")} == {"empty", "inner", "link", "list", "model", "notes.txt", "parts"}
    assert stat.S_IMODE(os.stat("run").st_mode) == 0o700
    assert sorted(os.listdir()) == ["elsewhere", "run"]


@pytest.mark.parametrize("name", ["README", "README/inner", "docs", "gone/notes"])
def test_a_users_file_under_a_name_that_we_need_stays(name):
    save(Output("run", owned=owned), OLD), put("run", {name: "mine"})
    new = NEW | {"README": "new", "docs/page": "new", "gone": "new"}
    with pytest.raises(UsageError, match="run-2"):
        save(Output("run", True, owned=owned), new)
    assert contents("run") == OLD | {name: "mine"} and contents("run-2") == new


def test_what_is_not_ours_is_refused_early():
    put(".", {"theirs/run.json": "{}", "file": "mine"}), os.mkfifo("pipe")
    for path, kind, message in [
        ("theirs", owned, "holds other files"),
        ("theirs", None, "is a folder"),
        ("file", owned, "is a file"),
        ("file/below", None, "not a writable folder"),
        ("pipe", None, "is a device or pipe"),
    ]:
        with pytest.raises(UsageError, match=message):
            Output(path, True, owned=kind)
    with pytest.raises(UsageError, match="would replace all or part of the input"):
        Output("file", True, ["./file"])


@pytest.mark.parametrize("overwrite", [False, True])
def test_what_was_made_meanwhile_stays_and_so_does_the_work(overwrite):
    folder, file = Output("run", overwrite, owned=owned), Output("out.csv", overwrite)
    put(".", {"run/notes": "mine", "out.csv": "mine"})
    with pytest.raises(UsageError, match=r"is in .*run-2"):
        save(folder, {"model": "new"})
    with pytest.raises(UsageError, match=r"is in .*out-2\.csv"), file.writing() as draft:
        draft.write_text("new")
    mine = {"run/notes": "mine", "out.csv": "mine"}
    assert contents(".") == mine | {"run-2/model": "new", "out-2.csv": "new"}


@pytest.mark.parametrize("mode", ["new", "overwrite", "numbered", "no links"])
@pytest.mark.parametrize("kind", [None, owned])
def test_writers_that_end_together_lose_nothing(kind, mode, monkeypatch):
    def fill(draft, text):
        put(draft, {"model": text, "list": '["model"]'}) if kind else draft.write_text(text)

    def write(number):
        output = Output("out", mode == "overwrite", owned=kind, numbered=mode == "numbered")
        try:
            with output.writing() as draft:
                fill(draft, str(number))
                barrier.wait()
        except UsageError:
            return None
        assert (output.path / "model" if kind else output.path).read_text() == str(number)
        return str(output.path)

    def refuse(*_):
        raise OSError(errno.EPERM, "no links")

    if mode == "overwrite":
        fill(Path("out"), "old")
    if mode == "no links":
        monkeypatch.setattr(os, "link", refuse)
    barrier = Barrier(4, timeout=60)
    with ThreadPoolExecutor(4) as pool:
        saved = sorted(filter(None, pool.map(write, range(4))))
    assert saved == (["out", "out-2", "out-3", "out-4"] if mode == "numbered" else ["out"])
    assert sorted(contents(".").values()) == ["0", "1", "2", "3"]


def test_a_failed_write_changes_nothing():
    save(Output("run", owned=owned), OLD)
    with pytest.raises(KeyboardInterrupt), Output("run", True, owned=owned).writing() as draft:
        put(draft, NEW)
        raise KeyboardInterrupt
    assert contents("run") == OLD and os.listdir() == ["run"]


KILLED = """
import os, signal, sys
from test_files import NEW, Output, owned, save
import filelock

for step in range(1, 100):
    os.chdir(input())
    if not os.fork():
        left = step
        def count(event, _):
            global left
            left -= event in ("os.rename", "os.link", "os.remove", "os.rmdir")
            if not left:
                left = -1
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(count)
        save(Output("run", True, owned=owned), NEW)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def test_a_kill_at_any_step_is_swept_and_loses_nothing(tmp_path):
    outcomes = []
    with spawn("-c", KILLED, stdin=-1, env={"OPENBLAS_NUM_THREADS": "1"}) as writer:
        while not outcomes or outcomes[-1][0]:
            folder = tmp_path / str(len(outcomes))
            save(Output(folder / "run", owned=owned), OLD), put(folder / "run", NOTES)
            print(folder, file=writer.stdin, flush=True)
            code = int(writer.stdout.readline())
            Output(folder / "another")
            assert contents(folder / "run") in (OLD | NOTES, NEW | NOTES)
            assert [path.name for path in folder.iterdir() if path.is_dir()] == ["run"]
            outcomes.append((code, contents(folder / "run")["model"]))
    assert {*outcomes} == {(-signal.SIGKILL, "old"), (-signal.SIGKILL, "new"), (0, "new")}


def test_a_live_draft_is_never_swept_and_another_hosts_only_when_old():
    def age():
        for lock in Path().glob(".draft-*.lock"):
            os.utime(lock, (time.time() - 2 * 86400,) * 2)

    other = ".draft-00000000-0123456789ab"
    put(".", {f"{other}/new/file": "theirs", f"{other}.lock": "", ".draft-of-mine": "mine"})
    with Output("out").writing() as draft:
        draft.write_text("live")
        Output("another")
        assert Path(other).exists()
        age(), Output("another")
    assert contents(".") == {"out": "live", ".draft-of-mine": "mine"}


def test_word_vectors_replace_only_their_own_files():
    put(".", {"data.txt": "ban kol\nkol mis\n", "theirs/word-vectors.bin": "mine"})
    train = ["word-vectors", "word2vec", "data.txt", "--epochs", 1, "--overwrite", "--out"]
    cli(*train, "words", "--dim", 4), put("words", {"notes": "mine"})
    cli(*train, "words", "--dim", 6)
    assert json.loads(Path("words/settings.json").read_text())["dim"] == 6
    assert Path("words/notes").read_text() == "mine"
    assert "holds other files" in cli(*train, "theirs", code=2).err
