"""Six sets of classes: trainers at their defaults, beside a tuned logistic regression."""

import argparse
import logging
import tempfile
import time

import numpy as np
from common import parser, show
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer

import embedcache
import trainers

MINILM = "all-MiniLM-L6-v2"
_MD = "lewidi/MD-Agreement_{}.json"
_NLU = [f"nlupp/fold{number}.json" for number in range(20)]
# Each set's training files, its dev and test files, and how they are read.
SETS = {
    "banking77": (["banking77/train.csv"], [], ["banking77/test.csv"], {}),
    "sst5": (["sst5/train.csv"], ["sst5/dev.csv"], ["sst5/test.csv"], {"task": "class"}),
    "md": (
        *([_MD.format(split)] for split in ("train", "dev", "test")),
        {"task": "class", "votes": "annotations"},
    ),
    "sick": (
        *([f"sick/SICK_{split}.txt"] for split in ("train", "trial", "test_annotated")),
        {"label": "entailment_judgment"},
    ),
    "mrpc": (
        *([f"mrpc/msr-para-{split}.tsv"] for split in ("train", "val", "test")),
        {"task": "class"},
    ),
    "nlupp": (_NLU[2:], [], _NLU[:2], {}),
}


def logistic_regression(train, test, cache):
    """C is chosen in five folds. A pair is u, v, |u - v| and u * v, or else the last two."""

    def features(pairs, with_both):
        u, *rest = (
            cache.get(list(side)) for side in zip(*(r.texts for r in pairs.rows), strict=True)
        )
        if not rest:
            return u
        [v] = rest
        return np.hstack([np.abs(u - v), u * v, *[u, v] * with_both])

    model, grid = LogisticRegression(max_iter=1000), [0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000]
    if train.task == "multilabel":
        binariser = MultiLabelBinarizer().fit([*train.labels, *test.labels])
        y, truth = (binariser.transform(pairs.labels) for pairs in (train, test))
        search = OneVsRestClassifier(model), {"estimator__C": grid}
        options = {"scoring": "f1_micro", "cv": KFold(5, shuffle=True, random_state=0)}
    else:
        y, truth, search = train.labels, test.labels, (model, {"C": grid})
        options = {"cv": StratifiedKFold(5, shuffle=True, random_state=0)}
    fits = {
        with_both: GridSearchCV(*search, **options).fit(features(train, with_both), y)
        for with_both in range(1 + train.paired)
    }
    best = max(fits, key=lambda with_both: fits[with_both].best_score_)
    return fits[best].score(features(test, best), truth)


def measure(name, arguments):
    *files, reading = SETS[name]
    train, dev, test = ([arguments.data / file for file in each] for each in files)
    train = trainers.read_pairs(train + dev * arguments.with_dev, **reading)
    test = trainers.read_pairs(test, **reading)
    shards = arguments.work / "class-shards"
    texts = [text for row in (train + test).rows for text in row.texts]
    encoders = [(MINILM, {"layer": arguments.layer, "precision": "fp32"})]
    encoders += [(model, {"precision": "int8"}) for model in arguments.also]
    builds = [embedcache.build(texts, shards, m, progress=True, **flags) for m, flags in encoders]
    spaces = [space for built in builds for space in built.spaces]
    if arguments.peer:
        started = time.perf_counter()
        score = logistic_regression(train, test, embedcache.Cache(shards, space=spaces[-1]))
        yield name, "logistic regression", None, score, None, None, time.perf_counter() - started
    for trainer in arguments.trainer:
        with tempfile.TemporaryDirectory() as out:
            report = trainers.train(
                trainer,
                train,
                test=None if arguments.no_test else test,
                shards=shards,
                space=spaces,
                settings=dict(each.split("=") for each in arguments.set),
                out=out,
                drop_leaks=False,  # The published splits.
            )
        metric = "micro_f1" if train.task == "multilabel" else "accuracy"
        last = report.get("test", report["dev"])
        losses = last["log_loss"], last.get("vote_log_loss")
        print(name, trainer, report.get("chosen", ""), *report.get("tried", ()), sep="\n  ")
        yield name, trainer, report["dev"][metric], last[metric], *losses, report["seconds"]


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    options.add_argument("--trainer", nargs="*", default=["linear", "auto"])
    options.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    options.add_argument("--also", nargs="+", default=[], metavar="MODEL", help="further encoders")
    options.add_argument("--layer", nargs="+", type=int, default=[-1], help=f"of {MINILM}")
    options.add_argument("--peer", action=argparse.BooleanOptionalAction, default=True)
    options.add_argument("--with-dev", action="store_true", help="train on the dev set too")
    options.add_argument("--no-test", action="store_true", help="give only the dev scores")
    arguments = options.parse_args()
    logging.basicConfig(format="%(message)s")
    header = ["", "", "dev", "test", "log loss", "on votes", "s"]
    for name in arguments.sets:
        show(name, header, list(measure(name, arguments)))
