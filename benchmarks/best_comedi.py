"""The recipe for CoMeDi: `ordinal` over target-word vectors, from an encoder taught word senses."""

import json

from common import among, encode, finished, fit, sample_uses, show, texts_of

import embedcache
import trainers
from trainers import evaluate, read_pairs, write_predictions

BASE, LARGE = "FacebookAI/xlm-roberta-base", "FacebookAI/xlm-roberta-large"
WINDOW = {"pool": "span", "max_tokens": 64}
BASE_LAYERS, LARGE_LAYERS = [0, 2, 4, 6, 8, 10, 11, 12], [4, 8, 10, 12, 14, 16, 18]
LESSONS = ("training.en-en", "dev.ar-ar", "dev.en-en", "dev.fr-fr", "dev.ru-ru", "dev.zh-zh")
TEACHING = {
    "depth": 18,
    "freeze": 14,
    "epochs": 1,
    "learning_rate": 1.5e-4,
    "loss": "rank",
    "dropout": 0,
    "max_tokens": 64,
    "holdout": 0,
}
USES = {"train": 1600, "dev": 400}  # of each language
METRICS = {1: "alpha", 2: "spearman"}


def taught(arguments):
    """The large model, fine-tuned on MCL-WiC alone, so that it has seen no label of CoMeDi."""
    files = [arguments.data / f"wic/mcl-wic/{name}.data" for name in LESSONS]
    if missing := [path for path in files if not path.exists()]:
        raise SystemExit(f"{missing[0]} is missing; get MCL-WiC, or pass --no-fine-tune.")
    folder, settings = arguments.out / "taught", TEACHING | {"precision": arguments.precision}
    finished(folder, "siamese", files, model=LARGE, settings=settings)
    return folder


def labelled(arguments):
    """Both subtasks' labelled pairs among one sample of the uses."""
    parts = {1: {}, 2: {}}
    for split, limit in USES.items():
        folder = {subtask: arguments.data / f"comedi/subtask{subtask}" / split for subtask in parts}
        parts[2][split] = sample_uses(read_pairs(folder[2]), 0 if arguments.all_uses else limit)
        parts[1][split] = among(read_pairs(folder[1]), set(texts_of(parts[2][split])))
    return parts


def main(arguments):
    parts = labelled(arguments)
    large = taught(arguments) if arguments.fine_tune else LARGE
    encoders = [(BASE, WINDOW | {"layer": BASE_LAYERS}), (large, WINDOW | {"layer": LARGE_LAYERS})]
    spaces = encode(texts_of(*parts[2].values()), encoders, arguments)
    for subtask, own in parts.items():
        out = arguments.out / f"subtask{subtask}"
        if arguments.split == "cv":
            cross_validate(own, spaces, METRICS[subtask], arguments, out)
            continue
        folder = arguments.data / f"comedi/subtask{subtask}" / arguments.split
        asked = read_pairs(folder, labels=False)
        train = own["train"] if arguments.split == "dev" else own["train"] + own["dev"]
        scorer = fit("ordinal", train, spaces, arguments.shards, out / "run")
        encode(texts_of(asked), encoders, arguments)
        write_predictions(out / "answer.zip", asked, scorer.score(asked), "comedi")
        if any(folder.glob("*/labels.tsv")):
            print(f"Subtask {subtask}:", json.dumps(evaluate(out / "answer.zip", folder)))


def cross_validate(parts, spaces, metric, arguments, out):
    """Folds by lemma over train and dev, and then train against dev. Every step is refitted."""
    flags = WINDOW | {"layer": [0, 4, 6, 8, 10, 12], "precision": arguments.precision}
    simple = embedcache.spaces(arguments.shards, BASE, **flags)
    methods = {
        "baseline": (simple, {"features": "standard", "groups": "separate", "penalty": 0.003}),
        "recipe": (spaces, {}),
    }
    pairs, rows = parts["train"] + parts["dev"], []
    fold = trainers.folds(pairs, 5, seed=1)
    for name, (own, settings) in methods.items():

        def run(train, held, own=own, settings=settings):
            scorer = fit("ordinal", train, own, arguments.shards, out / "fold", **settings)
            return scorer.score(held)

        scores = pairs.labels.copy()
        for number in range(5):
            scores[fold == number] = run(pairs.take(fold != number), pairs.take(fold == number))
        for kind, held, values in (
            ("folds", pairs, scores),
            ("dev", parts["dev"], run(parts["train"], parts["dev"])),
        ):
            report = evaluate(values, held)
            by_language = [each[metric] for each in report["groups"].values()]
            rows.append([name, kind, len(held), report[metric], *by_language])
    show(metric, ["", "", "pairs", "mean", *report["groups"]], rows)
