"""Approximate against exact search, on the real vectors of a cache, with queries held out of it."""

import random
import tempfile

import numpy as np
from common import parser, race, show

from embedcache import Cache, Index, export
from embedcache.readers import Reader

if __name__ == "__main__":
    options = parser(__doc__, data=False, work=False)
    options.add_argument("texts", nargs="+", help="data whose vectors are cached")
    options.add_argument("--shards", required=True)
    options.add_argument("--space")
    arguments = options.parse_args()
    source = Cache(arguments.shards, space=arguments.space)
    texts = sorted({entry.text for entry in Reader().texts(arguments.texts)})
    random.Random(0).shuffle(texts)
    queries = source.get(texts[:500])
    with tempfile.TemporaryDirectory() as folder:
        export(texts[500:], folder, arguments.shards, space=[source.space])
        indexes = {
            name: Index(Cache(folder), exact=name == "exact", save=False)
            for name in ("exact", "approximate")
        }
        found = {
            name: [{hit.key for hit in hits} for hits in index.search_vectors(queries)]
            for name, index in indexes.items()
        }
        one_by_one = {
            name: lambda i=index: [i.search_vectors(q[None]) for q in queries]
            for name, index in indexes.items()
        }
        rows = [
            [
                name,
                np.mean([len(a & b) for a, b in zip(found[name], found["exact"], strict=True)])
                / 10,
                f"{len(queries) / t:,.0f}",
            ]
            for name, t in race(one_by_one, 3).items()
        ]
    show(f"{len(texts) - 500:,} vectors of {source.space}", ["", "recall at 10", "queries/s"], rows)
