"""Approximate against exact `search` and `duplicates`, on the real vectors of a cache."""

import random
import tempfile
import time
from collections import Counter
from functools import partial

import numpy as np
from common import parser, race, seconds, show

from embedcache import Cache, Index, export
from embedcache.readers import Reader


def search(source, texts, _):
    """The queries are held out of the cache."""
    queries, rows, found = source.get(texts[:500]), [], {}
    with tempfile.TemporaryDirectory() as folder:
        export(texts[500:], folder, source.shards, space=[source.space])
        for name in ("exact", "approximate"):
            index = Index(Cache(folder), exact=name == "exact", save=False)
            building = seconds(index.update)
            found[name] = index.search_vectors(queries)
            # Many texts share a vector, so any hit as near as the true tenth is right.
            both = zip(found[name], found["exact"], strict=True)
            shared = [sum(x.score >= true[-1].score - 1e-6 for x in hits) for hits, true in both]
            took = race({name: lambda i=index: [i.search_vectors(q[None]) for q in queries]}, 1)
            rows.append([name, np.mean(shared) / 10, f"{500 / took[name]:,.0f}", f"{building:.1f}"])
    title = f"{len(texts) - 500:,} vectors of {source.space}"
    show(title, ["", "recall at 10", "queries/s", "s to build"], rows)


def duplicates(source, texts, threshold):
    def pairs(count, exact):
        return Index(source, exact=exact).duplicates(texts[:count], threshold=threshold)

    counts, rows = (len(texts) // 4, len(texts) // 2, len(texts)), []
    took = race({count: partial(pairs, count, False) for count in counts}, 3)
    for count in counts:
        started = time.perf_counter()
        true = pairs(count, True)
        times = f"{took[count]:.1f}", f"{time.perf_counter() - started:.1f}"
        # Most pairs lie in a few large clusters, which could hide a poor recall of the rest.
        twins = Counter(entry for pair in true for entry in (pair.first, pair.second))
        true = {(pair.first, pair.second) for pair in true}
        lone = {pair for pair in true if twins[pair[0]] == twins[pair[1]] == 1}
        found = {(pair.first, pair.second) for pair in pairs(count, False)}
        recalls = [len(some & found) / len(some) for some in (true, lone)]
        rows.append([f"{count:,}", f"{len(true):,}", f"{len(lone):,}", *recalls, *times])
    header = ["texts", "pairs", "lone", "recall", "of lone pairs", "approximate s", "exact s"]
    show(f"Duplicates at a cosine of {threshold}", header, rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (search, duplicates)}
    options = parser(__doc__, data=False, work=False)
    options.add_argument("texts", nargs="+", help="data whose vectors are cached")
    options.add_argument("--shards", required=True)
    options.add_argument("--space")
    options.add_argument("--threshold", type=float, default=0.95)
    options.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = options.parse_args()
    distinct = sorted({entry.text for entry in Reader().texts(arguments.texts)})
    random.Random(0).shuffle(distinct)
    for name in arguments.only:
        parts[name](Cache(arguments.shards, space=arguments.space), distinct, arguments.threshold)
