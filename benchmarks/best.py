"""The chosen recipes for both shared tasks, through the public interface. Each step resumes."""

import json
from pathlib import Path

from common import among, parser, sample_uses, semrel, show, texts_of

import embedcache
import trainers
from trainers import Scorer, read_pairs
from trainers.data import overlaps
from trainers.data.splits import folds
from trainers.evaluation.metrics import score, to_levels
from trainers.evaluation.submissions import write_predictions

BASE, LARGE = "FacebookAI/xlm-roberta-base", "FacebookAI/xlm-roberta-large"
COMEDI_ENCODERS = {
    BASE: {"pool": "span", "max_tokens": 64, "layer": [0, 2, 4, 6, 8, 10, 11, 12]},
    LARGE: {"pool": "span", "max_tokens": 32, "layer": [4, 8, 10, 12, 14, 16, 18]},
}
USES = {"train": 1600, "dev": 400}  # of each language
ENGLISH = ("all-mpnet-base-v2", "all-MiniLM-L6-v2", "all-MiniLM-L12-v2", "intfloat/e5-small-v2")
MULTILINGUAL = ("paraphrase-multilingual-MiniLM-L12-v2",)
FINE_TUNING = {"freeze": -4, "epochs": 2, "learning_rate": 1e-4, "loss": "rank", "holdout": 0}
METRICS = {1: "alpha", 2: "spearman"}


def encode(texts, shards, encoders):
    reports = [
        embedcache.build(texts, shards, model, progress=True, **flags)
        for model, flags in encoders.items()
    ]
    return [space for report in reports for space in report.spaces]


def comedi_data(arguments):
    """Both subtasks' labelled pairs among one sample of the uses."""
    parts = {1: {}, 2: {}}
    for split, limit in USES.items():
        folder = {subtask: arguments.data / f"comedi/subtask{subtask}" / split for subtask in parts}
        parts[2][split] = sample_uses(read_pairs(folder[2]), 0 if arguments.all_uses else limit)
        parts[1][split] = among(read_pairs(folder[1]), set(texts_of(parts[2][split])))
    return parts


def comedi(arguments):
    parts = comedi_data(arguments)
    spaces = encode(texts_of(*parts[2].values()), arguments.shards, COMEDI_ENCODERS)
    for subtask, own in parts.items():
        out = arguments.out / f"subtask{subtask}"
        if arguments.split == "cv":
            cross_validate(own, spaces, METRICS[subtask], arguments, out)
            continue
        folder = arguments.data / f"comedi/subtask{subtask}" / arguments.split
        asked = read_pairs(folder, labels=False)
        train = own["train"] if arguments.split == "dev" else own["train"] + own["dev"]
        scorer = fit("ordinal", train, spaces, arguments.shards, out / "run")
        encode(texts_of(asked), arguments.shards, COMEDI_ENCODERS)
        write_predictions(out / "answer.zip", asked, predict(scorer, asked), "comedi")
        if any(folder.glob("*/labels.tsv")):
            print(f"Subtask {subtask}:", json.dumps(trainers.evaluate(out / "answer.zip", folder)))


def fit(trainer, pairs, spaces, shards, out, **settings):
    settings = {"holdout": 0, **settings}
    trainers.train(
        trainer, pairs, out=out, shards=shards, space=spaces, settings=settings, overwrite=True
    )
    return Scorer.load(out, shards)


def predict(scorer, pairs):
    scores = scorer.score(pairs)
    return scores if scorer.levels is None else to_levels(scores, scorer.levels)


def cross_validate(parts, spaces, metric, arguments, out):
    """Folds by lemma over train and dev, and then train against dev. Every step is refitted."""
    layers = [0, 4, 6, 8, 10, 12]
    simple = embedcache.spaces(arguments.shards, BASE, **COMEDI_ENCODERS[BASE] | {"layer": layers})
    methods = {
        "baseline": (simple, {"features": "standard", "groups": "separate", "penalty": 0.003}),
        "recipe": (spaces, {}),
    }
    pairs, rows = parts["train"] + parts["dev"], []
    fold = folds(pairs, 5, seed=1)
    for name, (own, settings) in methods.items():

        def run(train, held, own=own, settings=settings):
            return fit("ordinal", train, own, arguments.shards, out / "fold", **settings).score(
                held
            )

        scores = pairs.labels.copy()
        for number in range(5):
            scores[fold == number] = run(pairs.take(fold != number), pairs.take(fold == number))
        for kind, held, values in (
            ("folds", pairs, scores),
            ("dev", parts["dev"], run(parts["train"], parts["dev"])),
        ):
            report = score(values, held.labels, held.groups)
            rows.append(
                [
                    name,
                    kind,
                    len(held),
                    report[metric],
                    *(g[metric] for g in report["groups"].values()),
                ]
            )
    show(metric, ["", "", "pairs", "mean", *report["groups"]], rows)


def relatedness(arguments):
    """Frozen encoders under `auto`; with --fine-tune, averaged with a fine-tuned one."""
    if arguments.task == "stsb":
        files = {
            s: arguments.data / f"stsb/stsbenchmark/sts-{s}.csv" for s in ("train", "dev", "test")
        }
    else:
        files = semrel(arguments.data, arguments.language)
    unlabelled = (
        arguments.data / f"semrel/{arguments.language}/{arguments.language}_{arguments.split}.csv"
    )
    asked = read_pairs(files.get(arguments.split, unlabelled), labels=None)
    # A language with no training set of its own learns from English.
    train = read_pairs(files.get("train") or semrel(arguments.data)["train"])
    train = overlaps.without(train, overlaps.leaks(train, asked))
    names = (*ENGLISH, *MULTILINGUAL) if arguments.language == "eng" else (*MULTILINGUAL, "LaBSE")
    spaces = encode(texts_of(train, asked), arguments.shards, {name: {} for name in names})
    results = {
        "frozen": fit("auto", train, spaces, arguments.shards, arguments.out / "frozen").score(
            asked
        )
    }
    if arguments.fine_tune:
        if not (tuned := arguments.out / f"tuned-{arguments.task}-{arguments.language}").exists():
            trainers.train(
                "siamese", train, out=tuned, model=names[0], settings=FINE_TUNING, progress=True
            )
        results["fine-tuned"] = Scorer.load(tuned).score(asked)
        results["their mean"] = (results["frozen"] + results["fine-tuned"]) / 2
    if arguments.task == "semrel":
        write_predictions(
            arguments.out / f"pred_{arguments.language}_a.csv",
            asked,
            [*results.values()][-1],
            "semrel",
        )
    if asked.rows[0].label is not None:
        rows = [
            [name, score(values, asked.labels, asked.groups)["spearman"]]
            for name, values in results.items()
        ]
        show(f"{arguments.task} {arguments.language} {arguments.split}", ["", "Spearman"], rows)


if __name__ == "__main__":
    options = parser(__doc__, work=False)
    options.add_argument("task", choices=["comedi", "semrel", "stsb"])
    options.add_argument("--split", default="test", help="dev or test; for comedi also cv")
    options.add_argument("--shards", type=Path, required=True)
    options.add_argument("--out", type=Path, required=True)
    options.add_argument("--all-uses", action="store_true", help="comedi: train on all the data")
    options.add_argument("--language", default="eng", help="semrel: the folder's name")
    options.add_argument("--no-fine-tune", dest="fine_tune", action="store_false")
    chosen = options.parse_args()
    (comedi if chosen.task == "comedi" else relatedness)(chosen)
