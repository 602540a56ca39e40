"""`data review` on banking77: finding changed labels beside cleanlab, and choosing rows to label.

Each seed's result is kept in --work, so a run that is stopped goes on where it was.
"""

import json
import logging

import numpy as np
from common import parser, show, texts_of

import embedcache
import trainers

MODEL = "all-MiniLM-L6-v2"
CHANGED = 0.05
SIZES = (300, 600, 900, 1200, 1500)


def changed_labels(pairs, vectors, given, seed, similar):
    """The share of changed labels in the top 5% of each method."""
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedKFold, cross_val_predict

    rng, count = np.random.default_rng(seed), round(CHANGED * len(pairs))
    names, labels = np.unique(pairs.labels, return_inverse=True)
    changed = rng.choice(len(pairs), count, replace=False)
    if similar:
        centres = np.stack([vectors[labels == each].mean(axis=0) for each in range(len(names))])
        centres /= np.linalg.norm(centres, axis=1, keepdims=True)
        labels[changed] = np.argsort(-centres @ centres.T)[labels[changed], 1]
    else:
        labels[changed] = (labels[changed] + rng.integers(1, len(names), count)) % len(names)
    table = {"id": range(len(pairs)), "text": texts_of(pairs), "label": names[labels]}
    found = {
        "data review": [int(x["id"]) for x in trainers.review(table, k=count, **given)["rows"]]
    }
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    model = LogisticRegression(C=10, max_iter=200)
    outputs = cross_val_predict(model, vectors, labels, cv=folds, method="predict_proba")
    for method in ("self_confidence", "normalized_margin"):
        quality = get_label_quality_scores(labels, outputs, method=method)
        found[f"cleanlab {method}"] = np.argsort(quality)[:count]
    return {name: float(np.isin(rows, changed).mean()) for name, rows in found.items()}


def learning_curve(pairs, test, given, run, seed):
    """Test accuracy as rows are labelled, from one random start."""

    def accuracy(rows):
        report = trainers.train("linear", pairs.take(rows), out=run, overwrite=True, **given)
        return trainers.evaluate(report["run"], test)["accuracy"]

    order, texts = np.random.default_rng(seed).permutation(len(pairs)), texts_of(pairs)
    at_random = [accuracy(order[:size]) for size in reversed(SIZES)][::-1]
    chosen, by_review = order[: SIZES[0]], at_random[:1]
    for size in SIZES[1:]:
        pool = np.setdiff1d(order, chosen)
        table = {"id": pool, "text": [texts[at] for at in pool]}
        rows = trainers.review(table, run, k=size - len(chosen))["rows"]
        chosen = np.r_[chosen, [int(row["id"]) for row in rows]]
        by_review.append(accuracy(chosen))
    return {"at random": at_random, "by data review": by_review}


def kept(path, function, *arguments):
    if not path.exists():
        path.write_text(json.dumps(function(*arguments)))
    return json.loads(path.read_text())


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--only", choices=["changed", "curve"])
    args = options.parse_args()
    logging.disable(logging.WARNING)
    pairs, test = (trainers.read_pairs(args.data / f"banking77/{x}.csv") for x in ("train", "test"))
    shards = args.work / "shards"
    built = embedcache.build(texts_of(pairs, test), shards, MODEL, device="cpu")
    given = {"shards": shards, "space": built.spaces}
    if args.only != "curve":
        vectors = embedcache.Cache(shards, space=built.spaces[0]).get(texts_of(pairs))
        rows = []
        for name, seeds in {"random": 3, "similar": 1}.items():
            for seed in range(seeds):
                path = args.work / f"changed-{name}-{seed}.json"
                found = kept(path, changed_labels, pairs, vectors, given, seed, name == "similar")
                rows.append([f"to a {name} class, seed {seed}", *found.values()])
        show("Simulated: 5% of labels changed; their share of the top 5%", ["", *found], rows)
    if args.only != "changed":
        run = args.work / "review-run"
        curves = [
            kept(args.work / f"curve-{seed}.json", learning_curve, pairs, test, given, run, seed)
            for seed in range(5)
        ]
        table = {name: np.array([each[name] for each in curves]) for name in curves[0]}
        table["gain"] = table["by data review"] - table["at random"]
        rows = [
            [name, *(f"{x.mean():.3f} ± {x.std(ddof=1):.3f}" for x in values.T)]
            for name, values in table.items()
        ]
        show("Test accuracy by rows labelled; five seeds", ["", *map(str, SIZES)], rows)
