"""The recipes for SemRel and the STS benchmark: a weighted mean of `auto` and of `siamese` runs."""

import json
from dataclasses import replace
from functools import reduce
from hashlib import sha256
from operator import add
from typing import NamedTuple

import numpy as np
from common import encode, finished, semrel, show, texts_of, without_leaks

from trainers import Pairs, Scorer, evaluate, read_pairs, write_predictions

LANGUAGES = ("amh", "arq", "ary", "eng", "esp", "hau", "kin", "mar", "tel")
ENGLISH_AMONG_OTHERS = 1000  # pairs, which is about as many as each other language has
FOLDS = 5
MINILM, MPNET, E5 = (
    "paraphrase-multilingual-MiniLM-L12-v2",
    "all-mpnet-base-v2",
    "intfloat/e5-small-v2",
)
ROBERTA, E5_BASE, PARAPHRASE = (
    "sentence-transformers/all-roberta-large-v1",
    "intfloat/e5-base-v2",
    "sentence-transformers/paraphrase-mpnet-base-v2",
)
FOR_ENGLISH = [(name, {}) for name in (MPNET, "all-MiniLM-L6-v2", "all-MiniLM-L12-v2", E5, MINILM)]
MORE_FOR_ENGLISH = [(name, {}) for name in (ROBERTA, E5_BASE, PARAPHRASE)]
POOLED = [(MINILM, {}), ("LaBSE", {})]
LAYERED = [*POOLED, ("LaBSE", {"pool": "mean", "layer": [0, 4, 8, 12]})]
SUMMARIES = {"features": "cosine,standard,learned,topic,overlap,length"}
TUNING = {
    "freeze": -4,
    "epochs": 1,
    "learning_rate": 3e-4,
    "loss": "pearson",
    "alignment": 0.5,
    "dropout": 0,
}
CROSS = TUNING | {"cross": True, "alignment": 0, "freeze": -6, "learning_rate": 1e-4}


class Member(NamedTuple):
    """`auto` over a list of encoders with their flags, or `siamese` on one model."""

    source: list | str
    settings: dict
    weight: float = 1.0
    together: bool = False  # Whether one run learns from all the languages.


BASELINES = {
    "eng": {
        "auto": Member(FOR_ENGLISH, SUMMARIES),
        "mpnet": Member(MPNET, TUNING),
        "e5": Member(E5, TUNING),
    },
    "other": {"auto": Member(POOLED, SUMMARIES)},
}
RECIPES = {
    "eng": {
        "auto": Member(FOR_ENGLISH + MORE_FOR_ENGLISH, {}, weight=2),
        "RoBERTa large": Member(ROBERTA, TUNING | {"learning_rate": 1.5e-4, "precision": "int8"}),
        "e5": Member(E5_BASE, TUNING),
        "mpnet cross-encoder": Member(
            PARAPHRASE, CROSS | {"freeze": -10, "epochs": 2, "learning_rate": 7e-5}
        ),
    },
    "other": {
        "auto": Member(LAYERED, {}, weight=2),
        "auto, all languages": Member(LAYERED, {}, weight=2, together=True),
        "LaBSE": Member("LaBSE", TUNING, weight=2, together=True),
        "LaBSE cross-encoder": Member("LaBSE", CROSS, together=True),
    },
}


def in_language(pairs, language):
    return Pairs([replace(row, group=language) for row in pairs.rows])


def labelled(arguments, splits):
    """What the recipe learns from: English alone, or all the languages, each as a group."""
    if arguments.task == "stsb":
        files = [arguments.data / f"stsb/stsbenchmark/sts-{split}.csv" for split in splits]
        return in_language(reduce(add, map(read_pairs, files)), "eng")
    english_alone, parts = arguments.language == "eng", []
    for language in ["eng"] if english_alone else sorted({*LANGUAGES, arguments.language}):
        paths = semrel(arguments.data, language)
        if not (files := [paths[split] for split in splits if split in paths]):
            continue
        pairs = in_language(reduce(add, map(read_pairs, files)), language)
        if language == "eng" and not english_alone:
            order = np.random.default_rng(0).permutation(len(pairs))
            pairs = pairs.take(order[:ENGLISH_AMONG_OTHERS])
        parts.append(pairs)
    if not parts:
        raise SystemExit(f"{arguments.data / 'semrel'} holds no training set; check --data.")
    return reduce(add, parts)


def to_score(arguments):
    language, split = arguments.language, arguments.split
    if arguments.task == "stsb":
        path = arguments.data / f"stsb/stsbenchmark/sts-{split}.csv"
    else:
        unlabelled = arguments.data / f"semrel/{language}/{language}_{split}.csv"
        path = semrel(arguments.data, language).get(split, unlabelled)
    return in_language(read_pairs(path, labels=None), language)


def run(member, train, asked, arguments):
    """The member's scores. Its run is kept under a name that its rows and settings decide."""
    about = json.dumps([member.source, member.settings, arguments.precision, train.digest])
    folder = arguments.out / "runs" / sha256(about.encode()).hexdigest()[:12]
    settings = {"holdout": 0, **member.settings}
    if isinstance(member.source, str):
        finished(folder, "siamese", train, model=member.source, settings=settings)
        return Scorer.load(folder).score(asked)
    spaces = encode(texts_of(train, asked), member.source, arguments)
    finished(folder, "auto", train, shards=arguments.shards, space=spaces, settings=settings)
    return Scorer.load(folder, arguments.shards).score(asked)


def member_scores(member, train, asked, arguments):
    if member.together:
        return run(member, train, asked, arguments)
    scores = np.empty(len(asked))
    for language in np.unique(asked.groups):
        own, held = train.groups == language, asked.groups == language
        # A language with no labels of its own learns from all the others.
        scores[held] = run(
            member, train.take(own) if own.any() else train, asked.take(held), arguments
        )
    return scores


def recipe_scores(recipes, train, asked, arguments):
    """Each member's scores, and last their weighted mean."""
    members = recipes.get(arguments.language, recipes["other"])
    members = {
        n: m for n, m in members.items() if arguments.fine_tune or isinstance(m.source, list)
    }
    train = without_leaks(train, asked)
    found = {name: member_scores(each, train, asked, arguments) for name, each in members.items()}
    weights = [member.weight for member in members.values()]
    return found | {"recipe": np.average(list(found.values()), axis=0, weights=weights)}


def random_folds(pairs):
    """Pairs are drawn singly, since the task's own splits share sentences too."""
    return np.random.default_rng(1).permutation(len(pairs)) % FOLDS


def cross_validate(arguments):
    pairs = labelled(arguments, ("train", "dev"))
    fold, parts = random_folds(pairs), []
    asked = (pairs.groups != "eng") | (arguments.language == "eng")
    held = [pairs.take(asked & (fold == number)) for number in range(arguments.folds)]
    for number, own in enumerate(held):
        split = pairs.take(fold != number), own, arguments
        baseline = recipe_scores(BASELINES, *split)["recipe"]
        parts.append({"baseline": baseline} | recipe_scores(RECIPES, *split))
    scores = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    report(f"{arguments.folds} of {FOLDS} folds", scores, reduce(add, held))


def report(title, scores, asked):
    reports = {name: evaluate(values, asked) for name, values in scores.items()}
    rows = [
        [name, each["spearman"], *(group["spearman"] for group in each.get("groups", {}).values())]
        for name, each in reports.items()
    ]
    show(
        f"{title}: {len(asked):,} pairs",
        ["", "Spearman", *reports["recipe"].get("groups", ())],
        rows,
    )


def main(arguments):
    if arguments.split == "cv":
        return cross_validate(arguments)
    train = labelled(arguments, ("train",) if arguments.split == "dev" else ("train", "dev"))
    asked = to_score(arguments)
    scores = recipe_scores(RECIPES, train, asked, arguments)
    if arguments.task == "semrel":
        path = arguments.out / f"pred_{arguments.language}_a.csv"
        write_predictions(path, asked, scores["recipe"], "semrel")
    if asked.rows[0].label is not None:
        report(f"{arguments.task} {arguments.language} {arguments.split}", scores, asked)
