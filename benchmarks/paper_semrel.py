"""Shanto et al.'s twelve systems on SemRel English, beside their published scores. It resumes."""

from common import finished, parser, semrel, show, texts_of, without_leaks

import embedcache
from trainers import Scorer, evaluate, leaks, merge, read_pairs

KINDS = ("word2vec", "fasttext")
PUBLISHED = {
    "linear": (0.0507, 0.0507),
    "forest": (0.1298, 0.1198),
    "xgboost": (0.3178, 0.2072),
    "lstm": (0.445, 0.420),
    "bilstm": (0.499, 0.429),
}
TRANSFORMERS = {  # The published score, and our schedule.
    "google-bert/bert-base-uncased": (0.810, {"epochs": 2, "learning_rate": 1e-4}),
    "FacebookAI/roberta-base": (0.749, {"freeze": -4, "epochs": 2, "learning_rate": 3e-4}),
}


def word_space(kind, data, arguments):
    """Word vectors from the training text alone."""
    if not (folder := arguments.work / kind).exists():
        embedcache.train_word_vectors(kind, texts_of(data["train"]), folder)
    return {"shards": arguments.work / "words", "model": folder, "encode_missing": True}


def measure(name, trainer, data, arguments, **keywords):
    out = arguments.work / "runs" / f"{name}-{arguments.split}"
    held = data["test"] if arguments.split == "test" else None
    report = finished(out, trainer, data["train"], data["dev"], held, **keywords)
    return report[arguments.split]["spearman"]


def words(data, arguments):
    rows = []
    for column, kind in enumerate(KINDS):
        space = word_space(kind, data, arguments)
        for trainer, published in PUBLISHED.items():
            name = f"{trainer}-{kind}"
            rows.append(
                [
                    trainer,
                    kind,
                    published[column],
                    measure(name, trainer, data, arguments, **space),
                    None,
                ]
            )
            if "lstm" not in trainer:
                alone = {"features": "cosine,standard,learned,topic"}
                rows[-1][-1] = measure(
                    name + "-alone", trainer, data, arguments, settings=alone, **space
                )
    show("Word vectors", ["", "", "published", "defaults", "without surface features"], rows)


def transformers(data, arguments):
    """One run serves both splits, so the test set is scored only when it is asked for."""
    train = without_leaks(data["train"], data["test"])
    asked = data[arguments.split]
    for model, (published, schedule) in TRANSFORMERS.items():
        settings = schedule | {"loss": "pearson", "dropout": 0}
        out = arguments.work / "runs" / model.split("/")[1]
        finished(out, "siamese", train, data["dev"], model=model, settings=settings)
        measured = evaluate(Scorer.load(out).score(asked), asked)["spearman"]
        header = ["", "published", arguments.split]
        show(f"Fine-tuned with {settings}", header, [[model, published, measured]])


def merged(data, arguments):
    """The paper's training set: SemRel with the STS benchmark, SICK and STS 2015."""
    sources = [
        *arguments.data.glob("stsb/stsbenchmark/*.csv"),
        *arguments.data.glob("sick/SICK_*"),
        arguments.data / "sts2015",
    ]
    everything = merge(
        {"semrel": data["train"]} | {str(path): read_pairs(path) for path in sorted(sources)}
    )
    leaked = len({twin for _, twin in leaks(everything, data["test"])})
    sets = {
        "SemRel alone": (data["train"], True),
        "merged": (everything, True),
        "merged, with the leak": (everything, False),
    }
    space, cheap = word_space("word2vec", data, arguments), ("linear", "xgboost")
    rows = [
        [
            name,
            *(
                measure(
                    f"{t}-{name}", t, data | {"train": pairs}, arguments, drop_leaks=drop, **space
                )
                for t in cheap
            ),
        ]
        for name, (pairs, drop) in sets.items()
    ]
    show(
        f"{len(everything):,} merged pairs, which hold {leaked} test pairs; word2vec",
        ["", *cheap],
        rows,
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (words, merged, transformers)}
    options = parser(__doc__)
    options.add_argument("--split", choices=["dev", "test"], default="test")
    options.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    chosen = options.parse_args()
    splits = {split: read_pairs(path) for split, path in semrel(chosen.data).items()}
    for name in chosen.only:
        parts[name](splits, chosen)
