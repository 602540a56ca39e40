"""Read speed against other caches, one-text latency, opening a huge cache, and a build's growth."""

import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import parser, race, seconds, show

import embedcache
from embedcache import Cache, CustomEncoder

MEASURED = """
import sys, time
started = time.perf_counter()
import numpy as np, embedcache
{}
peak = next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]
print(time.perf_counter() - started, int(peak) / 1000)
"""


def text(number):
    return f"This is sentence number {number}, about as long as those of a real data set."


def noise(dim):
    return CustomEncoder(
        lambda texts: np.ones((len(texts), dim)), name="ones", version="1", dim=dim, batch_size=8192
    )


def in_new_process(code):
    """Seconds, imports included, and peak megabytes."""
    return map(
        float, subprocess.check_output([sys.executable, "-c", MEASURED.format(code)]).split()
    )


def reads(work, count=200_000, asked=10_000):
    import diskcache
    import lancedb
    import lancedb.index
    import pyarrow

    vectors = np.random.default_rng(0).standard_normal((count, 768), np.float32)
    texts = list(map(text, range(count)))
    row_of = {each: row for row, each in enumerate(texts)}
    model = CustomEncoder(
        lambda some: vectors[[row_of[t] for t in some]], name="x", version="1", dim=768
    )
    embedcache.build(texts, work / "reads", model, keep_texts=False)
    disk = diskcache.Cache(work / "diskcache", size_limit=1 << 40)
    with disk.transact():
        for each, vector in zip(texts, vectors, strict=True):
            disk[each] = vector.tobytes()
    column = pyarrow.FixedSizeListArray.from_arrays(vectors.ravel(), 768)
    lance = lancedb.connect(work / "lance").create_table(
        "t", pyarrow.table({"text": texts, "vector": column})
    )
    lance.create_index("text", config=lancedb.index.BTree())

    rows = random.Random(0).sample(range(count), asked)
    wanted, indexes = [texts[row] for row in rows], np.array(rows)

    def from_lance():
        listed = ",".join(f"'{each}'" for each in wanted)
        found = lance.search().where(f"text IN ({listed})").limit(asked).to_arrow()
        at = {each: row for row, each in enumerate(found["text"].to_pylist())}
        return (
            found["vector"]
            .combine_chunks()
            .flatten()
            .to_numpy()
            .reshape(-1, 768)[[at[t] for t in wanted]]
        )

    mapped, plain = Cache(work / "reads"), Cache(work / "reads", mmap=False)
    contenders = {
        "np.take from RAM, by row number": lambda: vectors.take(indexes, axis=0),
        "embedcache": lambda: mapped.get(wanted),
        "embedcache, pread": lambda: plain.get(wanted),
        "LanceDB": from_lance,
        "diskcache": lambda: np.stack([np.frombuffer(disk[each], np.float32) for each in wanted]),
    }
    for name, function in contenders.items():
        assert np.array_equal(function(), vectors[rows]), name
    times = race(contenders, 9)
    table = [
        [name, f"{asked / t:,.0f}", f"{t / times['embedcache']:.2f}"] for name, t in times.items()
    ]
    show("Random reads", ["", "vectors/s", "time over ours"], table)
    [space] = embedcache.info(work / "reads")["spaces"]
    print(f"{space['shards']} shards; disk is {space['bytes'] / vectors.nbytes:.3f} of the vectors")
    print(f"One text: {latency(mapped, wanted):.0f} µs")


def latency(cache, texts):
    return 1e6 * statistics.median(seconds(lambda each=each: cache.get([each])) for each in texts)


def small_writes(work, count=10_000):
    cache, texts = Cache(work / "small", noise(768)), list(map(text, range(count)))
    for each in texts:
        cache.encode([each])
    print(f"One text, straight after {count:,} one-row writes: {latency(cache, texts):.0f} µs")


def opening(work, count=10_000_000):
    embedcache.build(map(str, range(count)), work / "huge", noise(4), keep_texts=False)
    took, peak = in_new_process(f"embedcache.Cache({str(work / 'huge')!r}).get(['12345'])")
    print(f"Opening {count:,} keys and reading one: {took:.2f} s, {peak:.0f} MB")


def growth(work):
    rows = []
    for count in (100_000, 300_000, 1_000_000):
        code = f"""
model = embedcache.CustomEncoder(lambda t: np.ones((len(t), 384)), name="x", version="1", dim=384)
embedcache.build((f"sentence {{n}}" for n in range({count})), {str(work / str(count))!r}, model)"""
        took, peak = in_new_process(code)
        rows.append([f"{count:,}", f"{took:.1f}", f"{1e6 * took / count:.1f}", f"{peak:.0f}"])
    show("A build with a free 384-d encoder", ["rows", "s", "µs a row", "peak MB"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (reads, small_writes, opening, growth)}
    options = parser(__doc__, data=False, work=False)
    options.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    for name in options.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
