"""The chosen recipes for both shared tasks, through the public interface. Each step resumes."""

import json
from pathlib import Path

from common import among, finished, parser, sample_uses, semrel, show, texts_of, without_leaks

import embedcache
import trainers
from trainers import Scorer, evaluate, read_pairs, write_predictions

BASE, LARGE = "FacebookAI/xlm-roberta-base", "FacebookAI/xlm-roberta-large"
COMEDI_ENCODERS = {
    BASE: {"pool": "span", "max_tokens": 64, "layer": [0, 2, 4, 6, 8, 10, 11, 12]},
    LARGE: {"pool": "span", "max_tokens": 32, "layer": [4, 8, 10, 12, 14, 16, 18]},
}
USES = {"train": 1600, "dev": 400}  # of each language
ENGLISH = ("all-mpnet-base-v2", "all-MiniLM-L6-v2", "all-MiniLM-L12-v2", "intfloat/e5-small-v2")
MULTILINGUAL = ("paraphrase-multilingual-MiniLM-L12-v2",)
TUNED_FOR_ENGLISH = ("all-mpnet-base-v2", "intfloat/e5-small-v2")
FINE_TUNING = {
    "freeze": -4,
    "epochs": 1,
    "learning_rate": 3e-4,
    "loss": "pearson",
    "alignment": 0.5,
    "dropout": 0,
    "holdout": 0,
}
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
        write_predictions(out / "answer.zip", asked, scorer.score(asked), "comedi")
        if any(folder.glob("*/labels.tsv")):
            print(f"Subtask {subtask}:", json.dumps(evaluate(out / "answer.zip", folder)))


def fit(trainer, pairs, spaces, shards, out, **settings):
    settings = {"holdout": 0, **settings}
    trainers.train(
        trainer, pairs, out=out, shards=shards, space=spaces, settings=settings, overwrite=True
    )
    return Scorer.load(out, shards)


def cross_validate(parts, spaces, metric, arguments, out):
    """Folds by lemma over train and dev, and then train against dev. Every step is refitted."""
    layers = [0, 4, 6, 8, 10, 12]
    simple = embedcache.spaces(arguments.shards, BASE, **COMEDI_ENCODERS[BASE] | {"layer": layers})
    methods = {
        "baseline": (simple, {"features": "standard", "groups": "separate", "penalty": 0.003}),
        "recipe": (spaces, {}),
    }
    pairs, rows = parts["train"] + parts["dev"], []
    fold = trainers.folds(pairs, 5, seed=1)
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
            report = evaluate(values, held)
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


def relatedness_data(arguments):
    """The training pairs, less any leak, and the pairs to score."""
    if arguments.task == "stsb":
        folder = arguments.data / "stsb/stsbenchmark"
        train, asked = (folder / f"sts-{split}.csv" for split in ("train", arguments.split))
    else:
        language = arguments.language
        files = semrel(arguments.data, language)
        unlabelled = arguments.data / f"semrel/{language}/{language}_{arguments.split}.csv"
        asked = files.get(arguments.split, unlabelled)
        # A language with no training set of its own learns from English.
        train = files.get("train") or semrel(arguments.data)["train"]
    train, asked = read_pairs(train), read_pairs(asked, labels=None)
    return without_leaks(train, asked), asked


def fine_tuned(model, train, out):
    folder = out / f"tuned-{model.split('/')[-1]}-{train.digest[:8]}"
    finished(folder, "siamese", train, model=model, settings=FINE_TUNING)
    return Scorer.load(folder)


def relatedness(arguments):
    """The mean of `auto` over frozen encoders and of the fine-tuned ones."""
    train, asked = relatedness_data(arguments)
    # On the other languages' small training sets, a fine-tuned encoder lowered the mean on dev.
    frozen, tuned = (*MULTILINGUAL, "LaBSE"), ()
    if arguments.language == "eng":
        frozen, tuned = (*ENGLISH, *MULTILINGUAL), TUNED_FOR_ENGLISH
    spaces = encode(texts_of(train, asked), arguments.shards, {name: {} for name in frozen})
    scorer = fit("auto", train, spaces, arguments.shards, arguments.out / "frozen")
    results = {"frozen": scorer.score(asked)}
    for model in tuned if arguments.fine_tune else ():
        results[f"fine-tuned {model}"] = fine_tuned(model, train, arguments.out).score(asked)
    results["their mean"] = sum(results.values()) / len(results)
    if arguments.task == "semrel":
        path = arguments.out / f"pred_{arguments.language}_a.csv"
        write_predictions(path, asked, results["their mean"], "semrel")
    if asked.rows[0].label is not None:
        rows = [[name, evaluate(values, asked)["spearman"]] for name, values in results.items()]
        title = f"{arguments.task} {arguments.language} {arguments.split}: {len(asked):,} pairs"
        show(title, ["", "Spearman"], rows)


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
