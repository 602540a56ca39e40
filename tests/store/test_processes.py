import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    assert_sound,
    hashed_cache,
    hasher,
    numbered,
    python,
    shard_files,
    spawn,
    true_vectors,
    wait_for,
)

import embedcache
from embedcache import Cache

CHURN = """
from helpers import *
cache = hashed_cache("shards")
for step in range(int(sys.argv[1]), 10**6):
    cache.encode(numbered(5 * step, 5 * step + 5) + [f"secret {step}"])
    print("wrote", step, flush=True)
    if step % 3 == 0:
        embedcache.remove("shards", texts=[f"secret {step}"])
        print("removed", step, flush=True)
    if step % 4 == 0:
        embedcache.compact("shards")
"""

# Dies just before its nth change to the folder, so that every step of the operation is tried.
DIE_AT = """
from helpers import *
import filelock, h5py, shutil
for number in range(1, 50):
    shutil.copytree("shards", f"copy{number}")
    if not os.fork():
        left = [number]
        def hook(event, _):
            if event in ("os.rename", "os.remove"):
                left[0] -= 1
                if not left[0]:
                    os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(hook)
        folder = f"copy{number}"
        exec(sys.argv[1])
        os._exit(0)
    if os.wait()[1] == 0:
        break
print(number)
"""


def test_sigkill_at_random_moments_loses_no_acknowledged_row():
    rng, written, removed = random.Random(0), [], []
    for attempt in range(5):
        process = spawn("-c", CHURN, 1000 * attempt)
        first = process.stdout.readline()
        time.sleep(rng.uniform(0, 0.25))
        process.kill()
        for line in [first, *process.stdout]:
            if line.endswith("\n"):
                (written if line.startswith("wrote") else removed).append(int(line.split()[1]))
        process.wait()
        texts = [text for step in written for text in numbered(5 * step, 5 * step + 5)]
        assert np.array_equal(Cache("shards").get(texts), true_vectors(texts))
        assert not Cache("shards").contains([f"secret {step}" for step in removed]).any()
        assert_sound("shards")
    assert len(written) >= 5


@pytest.mark.parametrize(
    "operation",
    [
        "embedcache.compact(folder)",
        "embedcache.remove(folder, texts=numbered(3, 13))",
        "embedcache.prune(folder, keep=numbered(0, 3) + numbered(13, 15))",
        "embedcache.prune(folder, keep=numbered(0, 3) + numbered(13, 15), max_size=0)",
    ],
)
def test_sigkill_at_each_step_of_maintenance_needs_no_repair(operation):
    for start in (0, 5, 10):
        hashed_cache("shards").encode(numbered(start, start + 5))
    steps = int(python(DIE_AT, operation))
    assert 3 < steps < 49
    kept = numbered(0, 3) + numbered(13, 15)
    for folder in Path().glob("copy*"):
        assert np.array_equal(Cache(folder).get(kept), true_vectors(kept))
        assert_sound(folder)


SLOW_BUILD = """
from helpers import *
import embedcache.lookup, embedcache.commands.main as commands
commands._set_up(False)
embedcache.lookup.COMMIT_SECONDS = float(sys.argv[1])
def encode(texts):
    if texts[0] == "text 30":
        print("stalled", flush=True)
        time.sleep(200)
    return true_vectors(texts)
model = CustomEncoder(encode, name="hasher", version="1", dim=DIM, batch_size=10)
embedcache.build(numbered(0, 50), "shards", model)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_build_has_committed_and_resumes(number):
    timed = number == signal.SIGKILL
    process = spawn(
        "-c",
        SLOW_BUILD,
        0.1 if timed else 100,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert process.stdout.readline() == "stalled\n"
    if timed:
        wait_for(lambda: hashed_cache("shards").contains(numbered(0, 30)).all())
    process.send_signal(number)
    process.communicate(timeout=60)
    report = embedcache.build(numbered(0, 50), "shards", hasher())
    assert (report.cached, report.encoded) == (30, 20)


def test_writers_compactors_and_readers_share_a_folder():
    reader, base = hashed_cache("shards"), numbered(1000, 1100)
    reader.encode(base)
    writer = """
from helpers import *
cache = hashed_cache("shards")
for start in range(int(sys.argv[1]), 150, 6):
    texts = numbered(start, start + 9)
    assert np.array_equal(cache.encode(texts), true_vectors(texts))"""
    compactor = """
from helpers import *
for step in range(12):
    hashed_cache("shards").encode(f"secret {os.getpid()} {step}")
    embedcache.compact("shards")
    embedcache.remove("shards", texts=[f"secret {os.getpid()} {step}"])"""
    processes = [spawn("-c", writer, n) for n in range(4)] + [
        spawn("-c", compactor) for _ in range(2)
    ]
    while any(process.poll() is None for process in processes):
        assert np.array_equal(reader.get(base), true_vectors(base))
        assert np.array_equal(reader.get(base[0]), true_vectors(base)[0])
        time.sleep(0.002)
    assert [(p.returncode, p.stderr.read()) for p in processes] == [(0, "")] * 6
    assert np.array_equal(reader.get(numbered(0, 150)), true_vectors(numbered(0, 150)))
    assert not any(b"secret" in path.read_bytes() for path in shard_files("shards"))
    assert_sound("shards")


def test_threads_share_a_cache_and_encode_each_text_once():
    calls = []
    cache = hashed_cache("shards", calls)

    def work(start):
        texts = numbered(start, start + 20)
        right = np.array_equal(cache.encode(texts), true_vectors(texts))
        if start % 25 == 0:
            embedcache.compact("shards")
        return right

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(0, 200, 5)))
    assert sorted(calls) == sorted(numbered(0, 215))
    assert_sound("shards")


def test_more_shards_than_the_process_may_open():
    code = """
import resource
from helpers import *
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
cache = hashed_cache("shards", compact=False)
for start in range(0, 70 * 16, 16):
    cache.encode(numbered(start, start + 16))
texts = numbered(0, 70 * 16 + 1)
assert np.array_equal(hashed_cache("shards", compact=False).encode(texts), true_vectors(texts))
assert_sound("shards")
print(embedcache.compact("shards"))"""
    assert python(code) == "{'shards_before': 71, 'shards_after': 1}\n"


def test_a_listing_that_misses_a_shard_is_taken_again(monkeypatch):
    cache = hashed_cache("shards")
    cache.encode(numbered(0, 20))
    real, glitches = os.listdir, iter([True, True])
    reader = Cache("shards", space=cache.space)
    monkeypatch.setattr(os, "listdir", lambda path: [] if next(glitches, False) else real(path))
    assert reader.contains(numbered(0, 20)).all()


def test_only_old_temporary_files_are_swept():
    hashed_cache("shards").encode("a")
    old, fresh = (shard_files("shards")[0].with_name(name) for name in ("old.tmp", "fresh.tmp"))
    old.write_text("x"), fresh.write_text("x"), os.utime(old, (0, 0))
    assert_sound("shards")
    embedcache.compact("shards")
    assert (old.exists(), fresh.exists()) == (False, True)
