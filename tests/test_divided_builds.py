import json
import operator
import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_sound, cli, hasher, numbered, python, shard_files, spawn, wait_for

import embedcache
from embedcache import Cache
from embedcache.commands.counting import CountedTexts
from embedcache.encoders.devices import pick_device
from embedcache.readers import Reader

TEXTS = numbered(0, 300)
PROGRESS = r"\d+ texts encoded, [\d.,]+ a second; about \d+ to go, in \d\d:\d\d"


@pytest.fixture
def data():
    Path("data.txt").write_text("\n".join(TEXTS + TEXTS[:50]))
    return "data.txt"


def assert_equals_one_process(model, texts):
    assert np.allclose(Cache("shards").get(texts), Cache("alone", model).encode(texts), atol=1e-5)
    assert_sound("shards")


@pytest.mark.parametrize("first", [0, 1])
def test_parts_cover_the_work_once(bert, data, first):
    reports = [
        cli("build", data, "--model", bert, "--part", f"{n}/3", "--json").json
        for n in range(first, first + 3)
    ]
    assert sum(report["encoded"] for report in reports) == 300
    assert all(report["cached"] == 0 and report["encoded"] > 70 for report in reports)
    assert_equals_one_process(bert, TEXTS)


def test_parts_on_a_gpu_must_name_their_precision(bert, data, monkeypatch):
    monkeypatch.setattr("embedcache.encoders.model.Model.default_precision", lambda _: "fp16")
    assert "--precision fp16" in cli("build", data, "--model", bert, "--part", "0/2", code=2).err


def test_a_dry_run_writes_nothing_and_foresees_the_disk(bert, data):
    dry = cli("build", data, "--model", bert, "--dry-run", "--json").json
    assert (dry["missing"], dry["encoded"], Path("shards").exists()) == (300, 0, False)
    cli("build", data, "--model", bert)
    assert 0 < embedcache.info("shards")["spaces"][0]["bytes"] - dry["bytes_needed"] < 10000


def test_several_devices_share_a_part_and_their_parent_never_loads_the_model(bert, data):
    """One test for all this, since each worker takes seconds to import torch."""
    code = """
from helpers import *
import embedcache.encoders.progress
embedcache.encoders.progress.LINE_SECONDS = 0
result = cli(*sys.argv[1:], "--part", "2/2", "--device", "cpu,cpu")
print(json.dumps([result.json["encoded"], result.err, "torch" in sys.modules]))"""
    words = ["build", data, "--model", bert, "--json"]
    encoded, said, has_torch = json.loads(python(code, *words))
    assert re.search(PROGRESS, said) and not has_torch and len(shard_files("shards")) == 2
    assert encoded + cli(*words, "--part", "1/2").json["encoded"] == 300
    assert embedcache.verify("shards")["rows"] == 300
    assert_equals_one_process(bert, TEXTS)


@pytest.mark.ray
def test_a_ray_worker_picks_its_own_device_and_precision(bert):
    """On Apple Silicon, Ray has a "GPU" that is not CUDA's."""
    code = """
from helpers import *
from embedcache.builds import cluster
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
import functools, ray
ray.init = functools.partial(ray.init, num_gpus=1)
print(cli("build", "-", "--model", sys.argv[1], "--ray", "local", stdin=b"ban").err)"""
    said = python(code, bert)
    if pick_device() == "cpu":
        assert "that worker uses its CPU" in said
        assert Cache("shards").space.spec.precision == "fp32"
    assert Cache("shards").contains(["ban"]).all()


def test_a_build_with_no_terminal_logs_its_progress(bert, data, monkeypatch):
    monkeypatch.setattr("embedcache.encoders.progress.LINE_SECONDS", 0)
    said = cli("build", data, "--model", bert, "--device", "cpu").err
    assert re.search(PROGRESS, said) and "\r" not in said


def test_the_time_left_counts_the_texts_that_are_not_yet_read(data, monkeypatch, capsys):
    monkeypatch.setattr("embedcache.encoders.progress.LINE_SECONDS", 0)
    monkeypatch.setattr("embedcache.builds.remaining._QUICK_SECONDS", 0)
    monkeypatch.setattr("embedcache.lookup.CHUNK_TEXTS", 50)
    counted = CountedTexts(Reader(), [data])
    assert wait_for(lambda: operator.length_hint(counted)) == 350
    embedcache.build(TEXTS[:100], "shards", hasher())  # As a build that was stopped.
    embedcache.build(counted, "shards", hasher(), progress=True)
    # The last 50 are repeats, which cannot be known yet.
    assert re.match("50 texts encoded, .* about 200 to go", capsys.readouterr().err)


@pytest.mark.parametrize("container", [list, np.array])
def test_the_count_to_go_is_exact_for_a_list(container, monkeypatch, capsys):
    monkeypatch.setattr("embedcache.encoders.progress.LINE_SECONDS", 0)
    monkeypatch.setattr("embedcache.lookup.CHUNK_TEXTS", 50)
    embedcache.build(TEXTS[:40] + TEXTS[-30:], "shards", hasher())
    embedcache.build(container(TEXTS * 2), "shards", hasher(), progress=True)
    lines = re.findall(r"(\d+) texts encoded, .* about (\d+) to go", capsys.readouterr().err)
    assert lines[0] == ("10", "220") and {int(done) + int(left) for done, left in lines} == {230}


def test_a_long_build_says_once_what_would_be_faster(bert, data, monkeypatch):
    monkeypatch.setattr("embedcache.encoders.transformer.cpu.has_bf16", lambda: True)
    assert "--precision" not in cli("build", data, "--model", bert, "--shards", "quick").err
    monkeypatch.setattr("embedcache.builds.build._LONG_SECONDS", 0)
    said = cli("build", data, "--model", bert, "--device", "cpu").err
    assert said.count("--precision bf16") == 1


def test_ray_flags_that_would_be_misread_are_refused(data, monkeypatch):
    monkeypatch.setattr("embedcache.builds.cluster.connect", None)
    for words in ([data], [data, data], ["-"]):
        assert f"write --ray local {words[0]}" in cli("build", "--ray", *words, code=2).err
    assert "add --ray" in cli("build", data, "--workers", 2, code=2).err


def descendants(pid):
    found = {}
    for path in Path("/proc").glob("[0-9]*"):
        try:
            parent = int((path / "stat").read_text().rpartition(")")[2].split()[1])
            found[int(path.name)] = parent, (path / "cmdline").read_text()
        except OSError:
            continue
    ours = {pid}
    while more := {child for child, (parent, _) in found.items() if parent in ours} - ours:
        ours |= more
    return {child: found[child][1] for child in ours}


@pytest.mark.ray
@pytest.mark.skipif(not Path("/proc").is_dir(), reason="finds the worker through /proc")
def test_a_ray_build_survives_a_killed_worker(bert):
    texts = numbered(0, 8000)
    Path("data.txt").write_text("\n".join(texts))
    Cache("shards", bert).encode(texts[0])
    build = spawn("-m", "embedcache", "build", "data.txt", "--model", bert, "--json", "--ray")
    try:
        wait_for(lambda: len(shard_files("shards")) > 2 or build.poll() is not None, 240)
        processes = descendants(build.pid)
        # That server would ask the cloud providers' metadata addresses where it runs.
        assert not any("dashboard.py" in command for command in processes.values())
        [actor] = [pid for pid, command in processes.items() if "EncoderActor" in command]
        os.kill(actor, signal.SIGKILL)
        assert not Cache("shards").contains(texts).all()
        out, err = build.communicate(timeout=240)
    finally:
        build.terminate()
    assert build.returncode == 0, err
    assert json.loads(out)["encoded"] == 7999
    assert embedcache.verify("shards")["rows"] == 8000
    assert_equals_one_process(bert, texts)
