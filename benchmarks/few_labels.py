"""Few labels: `auto` beside SetFit, the first rows to label, "none of these", and explanations.

SetFit's results are those that setfit_peer.py has left in the same --work folder. Set
OMP_NUM_THREADS=1 for both, since the times are CPU seconds.
"""

import json
import logging
import random
import statistics
import subprocess
import sys
import tempfile
from resource import RUSAGE_CHILDREN, getrusage

import few_sets
import numpy as np
from common import parser, show

import embedcache
import trainers
from trainers.api.default_encoders import default_encoders
from trainers.data.class_names import phrases
from trainers.tasks import task_of


def as_pairs(rows):
    return trainers.Pairs.of([text for text, _ in rows], [label for _, label in rows])


def encoded(train, rest, arguments):
    """The keywords for `auto`'s default encoders, with these rows and the names in the cache."""
    task, shards = task_of(pairs := as_pairs(train)), arguments.work / "shards"
    names = [text for texts in phrases(task.classes, {}).values() for text in texts]
    texts, spaces = [text for text, _ in train + rest] + names, []
    for model, flags in default_encoders(pairs, task):
        built = embedcache.build(texts, shards, model, precision=arguments.precision, **flags)
        spaces += embedcache.spaces(shards, space=built.spaces)
    return {"shards": shards, "space": spaces, "progress": False}


def score(name, train, test, how, **keywords):
    with tempfile.TemporaryDirectory() as out:
        rows = as_pairs(train) if train else None
        trainers.train("auto", rows, out=out, settings={"holdout": 0}, **how, **keywords)
        return few_sets.score(name, test, trainers.Scorer.load(out).predict([x for x, _ in test]))


def spread(values):
    deviation = f" ± {statistics.stdev(values):.3f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.3f}{deviation}" if values else None


def cold_seconds(train):
    """The CPU time of a whole default `train auto` with an empty cache, from its first import."""
    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/train.json", "w") as file:
            json.dump([{"text": text, "label": label} for text, label in train], file)
        code = "import trainers; trainers.train('auto', 'train.json', encode_missing=True)"
        before = getrusage(RUSAGE_CHILDREN)
        subprocess.run([sys.executable, "-c", code], cwd=folder, check=True, capture_output=True)
        return sum(getrusage(RUSAGE_CHILDREN)[:2]) - sum(before[:2])


def scores(arguments):
    for name in arguments.sets:
        test = few_sets.load(name, arguments.data)[2]
        for rows in [0, *arguments.rows, *[10] * (name in few_sets.FIXED)]:
            seeds = range(1 if rows in (0, 10) else arguments.draws)
            draws = [few_sets.draw(name, arguments.data, rows or 8, seed) for seed in seeds]
            how = encoded(draws[0], sum(draws[1:], test), arguments)
            how |= {} if rows else {"classes": sorted({label for _, label in test})}
            ours = [score(name, train * bool(rows), test, how) for train in draws]
            files = sorted((arguments.work / "setfit").glob(f"{name}-{rows}-*.json"))
            peer = [json.loads(file.read_text()) for file in files]
            line = [name, rows, spread(ours), spread(ours[: len(peer)])]
            line += [spread([each["score"] for each in peer]), len(peer)]
            if peer and arguments.time:
                theirs = statistics.mean(each["seconds"] for each in peer)
                line += [cold_seconds(draws[0]), theirs, "{steps}/{usual_steps}".format(**peer[0])]
            yield line + [None] * (9 - len(line))


def first_batch(arguments):
    """Each draw picks from other two thirds of the dev split, which has the classes' own shares."""
    for name in arguments.sets:
        _, pool, test = few_sets.load(name, arguments.data)
        how, classes = encoded(pool, test, arguments), sorted({label for _, label in pool})
        truth, size = dict(pool), 2 * len(pool) // 3
        for count in [count for count in (16, 100) if len(classes) < count < size]:
            found = {"random": [], "unnamed": [], "named": []}
            for seed in range(arguments.draws):
                some = random.Random(seed).sample(pool, size)
                batches, unlabelled = {"random": some[:count]}, [{"text": x} for x, _ in some]
                for way, given in (("unnamed", None), ("named", classes)):
                    rows = trainers.review(unlabelled, k=count, classes=given, seed=seed, **how)
                    batches[way] = [(x["texts"][0], truth[x["texts"][0]]) for x in rows["rows"]]
                for way, batch in batches.items():
                    one_class = len({label for _, label in batch}) < 2  # Only the names are left.
                    found[way].append(
                        score(name, batch * (not one_class), test, how, classes=classes)
                    )
            yield name, count, *map(statistics.mean, found.values())


def none_of_these(arguments):
    for name in ("curekart", "sofmattress", "banking77-oos"):
        train, dev, test = few_sets.out_of_scope(name, arguments.data)
        how = encoded(train, dev + test, arguments)
        ways = {"without --other": {}, "--other": {"other": few_sets.OTHER}}
        ways |= {"and --dev": ways["--other"] | {"dev": as_pairs(dev)}} if dev else {}
        for way, keywords in ways.items():
            with tempfile.TemporaryDirectory() as out:
                report = trainers.train(
                    "auto", as_pairs(train), test=as_pairs(test), out=out, **how, **keywords
                )
            other, held = (report[part].get("other", {}) for part in ("test", "dev"))
            figures = map(other.get, ("auc", "in_scope_accuracy", "f1", "coverage"))
            yield name, way, report["test"]["accuracy"], *figures, held.get("coverage")


def explanations(arguments):
    """The fall of the predicted class's probability on 30 test rows, when words are removed."""
    for name in arguments.sets:
        train, rng = few_sets.draw(name, arguments.data, 8, 0), random.Random(0)
        test = rng.sample(few_sets.load(name, arguments.data)[2], 30)
        with tempfile.TemporaryDirectory() as out:
            trainers.train("auto", as_pairs(train), out=out, **encoded(train, test, arguments))
            scorer, falls = trainers.Scorer.load(out, keep=False), []
            for (text, _), why in zip(test, scorer.explain([x for x, _ in test]), strict=True):
                words, named = text.split(), {word.lower() for word in why["words"]}
                at = {n for n, word in enumerate(words) if word.lower().strip(".,?!#") in named}
                removed = set(), at, {*rng.sample(range(len(words)), len(at))}
                variants = [" ".join(w for n, w in enumerate(words) if n not in x) for x in removed]
                shares = scorer.probabilities(variants)[:, scorer.classes.index(why["prediction"])]
                falls.append(shares[0] - shares[1:])
        yield name, *np.mean(falls, axis=0).tolist()


PARTS = {
    "scores": (
        scores,
        "set,rows a class,auto,on SetFit's draws,SetFit,its draws,our s,its s,its steps",
    ),
    "first-batch": (first_batch, "set,rows,at random,picked,picked with --classes"),
    "other": (none_of_these, "set,,accuracy,AUC,in-scope accuracy,F1,coverage,dev coverage"),
    "explain": (explanations, "set,the named words,as many at random"),
}

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("parts", nargs="+", choices=PARTS)
    options.add_argument("--sets", nargs="+", choices=few_sets.SETS, default=list(few_sets.SETS))
    options.add_argument("--rows", nargs="+", type=int, default=[8, 64], help="of each class")
    options.add_argument("--draws", type=int, default=5)
    options.add_argument("--precision", default="fp32", help="of the encoders, for the scores")
    options.add_argument("--time", action="store_true", help="time a default run from cold too")
    arguments = options.parse_args()
    logging.disable(logging.WARNING)
    for part in arguments.parts:
        measure, header = PARTS[part]
        show(part, header.split(","), list(measure(arguments)))
