"""Sets of classes, matches and rankings: trainers at their defaults, beside tuned peers."""

import argparse
import logging
import resource
import tempfile
import time
from dataclasses import replace

import class_peers
from common import parser, show

import embedcache
import trainers
from trainers.api.default_encoders import default_encoders
from trainers.data.fields import infer_fields
from trainers.tasks import task_of

MINILM = "all-MiniLM-L6-v2"
_MD = "lewidi/MD-Agreement_{}.json"
_NLU = [f"nlupp/fold{number}.json" for number in range(20)]
_CLOTHING = ["Title", "Age", "Rating", "Positive Feedback Count"]
_CLOTHING += ["Division Name", "Department Name", "Class Name"]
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
    "issues": (
        *(["issues/issues_train.csv"], [], ["issues/issues_test.csv"]),
        {"text": "title", "fields": "body", "group": "repo"},
    ),
    "abt-buy": (
        *([f"abt-buy/{split}.txt"] for split in ("train", "valid", "test")),
        {"task": "class"},
    ),
    "wikiqa": (*([f"wikiqa/{split}/a.toks"] for split in ("train", "dev", "test")), {}),
    "goemotions": (*([f"goemotions/{split}.tsv"] for split in ("train", "dev", "test")), {}),
    "clothing": (
        *(["clothing/val.csv"], [], ["clothing/test.csv"]),
        {"text": "Review Text", "label": "Recommended IND", "fields": _CLOTHING},
    ),
}
METRICS = {"nlupp": "micro_f1", "issues": "macro_f1", "goemotions": "macro_f1"}
METRICS |= {"abt-buy": "f1", "wikiqa": "map", "clothing": "auc"}


def measure(name, arguments):
    *files, reading = SETS[name]
    train, dev, test = ([arguments.data / file for file in each] for each in files)
    train = trainers.read_pairs(train + dev * arguments.with_dev, **reading)
    dev = trainers.read_pairs(dev, **reading) if dev and not arguments.with_dev else None
    test, metric = trainers.read_pairs(test, **reading), METRICS.get(name, "accuracy")
    task = replace(task_of(train), fields=infer_fields(train.rows, None))
    shards, texts = arguments.work / "class-shards", task.texts(train + (dev or test) + test)
    encoders = [(MINILM, {"layer": arguments.layer, "precision": arguments.precision})]
    encoders += [(model, {"precision": "int8"}) for model in arguments.also]
    if arguments.default_encoders:
        precision = {"precision": arguments.precision}
        encoders = [(model, flags | precision) for model, flags in default_encoders(train, task)]
    builds = [embedcache.build(texts, shards, m, progress=True, **flags) for m, flags in encoders]
    spaces = [space for built in builds for space in built.spaces]
    cases = [(trainer, trainer, train, test) for trainer in arguments.trainer]
    if task.fields and arguments.peer:
        alone = (trainers.Pairs([replace(x, fields={}) for x in y.rows]) for y in (train, test))
        cases.append(("auto, the text alone", "auto", *alone))
    for title, trainer, own_train, own_test in cases:
        with tempfile.TemporaryDirectory() as out:
            report = trainers.train(
                trainer,
                own_train,
                dev=dev,
                test=None if arguments.no_test else own_test,
                shards=shards,
                space=spaces,
                settings=dict(each.split("=") for each in arguments.set),
                out=out,
                metric=metric,
                drop_leaks=False,  # The published splits.
            )
        last, peak = report.get("test", report["dev"]), resource.getrusage(0).ru_maxrss >> 10
        losses = last["log_loss"], last.get("vote_log_loss")
        print(name, title, report.get("chosen", ""), *report.get("tried", ()), sep="\n  ")
        yield title, report["dev"][metric], last[metric], *losses, report["seconds"], peak
    caches = [embedcache.Cache(shards, space=space) for space in spaces]
    for title, peer in class_peers.of(task, caches).items() if arguments.peer else ():
        started = time.perf_counter()
        score = trainers.evaluate(peer(train, test, metric), test, metric=metric)[metric]
        yield title, None, score, None, None, time.perf_counter() - started, None


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    options.add_argument("--trainer", nargs="*", default=["linear", "auto"])
    options.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    options.add_argument("--also", nargs="+", default=[], metavar="MODEL", help="further encoders")
    options.add_argument("--default-encoders", action="store_true", help="auto's, in --precision")
    options.add_argument("--layer", nargs="+", type=int, default=[-1], help=f"of {MINILM}")
    options.add_argument("--precision", default="fp32", help=f"of {MINILM}")
    options.add_argument("--peer", action=argparse.BooleanOptionalAction, default=True)
    options.add_argument("--with-dev", action="store_true", help="train on the dev set too")
    options.add_argument("--no-test", action="store_true", help="give only the dev scores")
    arguments = options.parse_args()
    logging.basicConfig(format="%(message)s")
    header = ["", "dev", "test", "log loss", "on votes", "s", "peak MB so far"]
    for name in arguments.sets:
        show(f"{name}: {METRICS.get(name, 'accuracy')}", header, list(measure(name, arguments)))
