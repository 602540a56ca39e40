"""The shared tasks, each by one call of `auto` with a budget and a list of files."""

import json
from dataclasses import replace
from functools import reduce
from operator import add
from pathlib import Path

import numpy as np
from common import USES, among, parser, sample_uses, semrel, show, texts_of, without_leaks

import embedcache
import trainers
from embedcache.encoders.devices import pick_device
from embedcache.encoders.transformer import cpu
from trainers import Pairs, Scorer, evaluate, read_pairs, write_predictions

# Seconds, for two cores with bf16. Encoding, and scoring the test set, come on top.
BUDGETS = {"subtask1": 3000, "subtask2": 2300, "multilingual": 3000, "eng": 1800}
WITHOUT_BF16 = 3  # Such a CPU needs this many times as long for the same models.
WIC = ("training.en-en", "dev.ar-ar", "dev.en-en", "dev.fr-fr", "dev.ru-ru", "dev.zh-zh")
LANGUAGES = ("amh", "arq", "ary", "eng", "esp", "hau", "kin", "mar", "tel")
ENGLISH_AMONG_OTHERS = 1000  # pairs, which is about as many as each other language has
FOLDS = 5


def budget_for(name):
    slow = pick_device() == "cpu" and not cpu.has_bf16()
    return BUDGETS[name] * (WITHOUT_BF16 if slow else 1)


def scores(name, sets, asked, out, arguments):
    """Train on the sets, less any row that is asked about, and score those."""
    train = without_leaks(sets[0], asked)
    # `auto` reads every space of a cache, so each choice of encoders has a cache of its own.
    parts = ["comedi" if arguments.task == "comedi" else name, arguments.precision]
    parts += [f"{arguments.budget:g}s"] if arguments.budget else []
    shards = arguments.shards / "-".join(parts + ["frozen"] * (not arguments.fine_tune))
    settings = {"budget": arguments.budget or budget_for(name), "holdout": 0}
    if arguments.task == "comedi":  # Each further fold would add some minutes to both subtasks.
        settings["fine_tune_folds"] = 2
    report = trainers.train(
        "auto",
        [train, *sets[1:]],
        out=out,
        overwrite=True,
        shards=shards,
        encode_missing=True,
        precision=arguments.precision,
        settings=settings | ({} if arguments.fine_tune else {"fine_tune": "none"}),
    )
    print(*report["tried"], sep="\n", flush=True)
    # One encoder at a time, since the scorer would hold them all beside the fine-tuned models.
    spaces = embedcache.spaces(shards, space=report["spaces"])
    for model in dict.fromkeys(space.spec.model for space in spaces):
        own = [space for space in spaces if space.spec.model == model]
        embedcache.build(texts_of(asked), shards, space=own, progress=True)
    return Scorer.load(out, progress=True).score(asked)


def cross_validate(name, sets, fold, metric, out, arguments):
    """Rows in fold -1 are only trained on."""
    pairs, values = sets[0], np.full(len(fold), np.nan)
    for number in range(arguments.folds):
        inside, held = pairs.take(fold != number), fold == number
        values[held] = scores(name, [inside, *sets[1:]], pairs.take(held), out / "fold", arguments)
    scored = ~np.isnan(values)
    summarise(f"{arguments.folds} of {FOLDS} folds", values[scored], pairs.take(scored), metric)


def summarise(title, values, pairs, metric):
    report = evaluate(values, pairs)
    groups = report.get("groups", {})
    row = [report[metric], *(each[metric] for each in groups.values())]
    show(f"{title}: {len(pairs):,} pairs", [metric, *groups], [row])


def comedi_parts(arguments, splits):
    """Both subtasks' labelled pairs among one sample of the uses."""
    parts = {1: [], 2: []}
    for split in splits:
        one, two = (read_pairs(arguments.data / f"comedi/subtask{n}" / split) for n in parts)
        parts[2].append(sample_uses(two, 0 if arguments.all_uses else USES[split]))
        parts[1].append(among(one, set(texts_of(parts[2][-1]))))
    return {subtask: reduce(add, own) for subtask, own in parts.items()}


def comedi(arguments):
    wic = [arguments.data / f"wic/mcl-wic/{name}.data" for name in WIC if arguments.fine_tune]
    if missing := [path for path in wic if not path.exists()]:
        raise SystemExit(f"{missing[0]} is missing; get MCL-WiC, or pass --no-fine-tune.")
    parts = comedi_parts(arguments, ["train"] if arguments.split == "dev" else ["train", "dev"])
    for subtask, metric in ((1, "alpha"), (2, "spearman")):
        name, sets = f"subtask{subtask}", [parts[subtask], *wic]
        out, folder = arguments.out / name, arguments.data / "comedi" / name / arguments.split
        if arguments.split == "cv":
            cross_validate(
                name, sets, trainers.folds(sets[0], FOLDS, seed=1), metric, out, arguments
            )
            continue
        asked = read_pairs(folder, labels=False)
        values = scores(name, sets, asked, out / "run", arguments)
        write_predictions(out / "answer.zip", asked, values, "comedi")
        if any(folder.glob("*/labels.tsv")):
            print(f"Subtask {subtask}:", json.dumps(evaluate(out / "answer.zip", folder)))


def in_language(files, language, labels=True):
    pairs = reduce(add, (read_pairs(path, labels=labels) for path in files))
    return Pairs([replace(row, group=language) for row in pairs.rows])


def sentence_files(arguments, language):
    if arguments.task == "semrel":
        return semrel(arguments.data, language)
    folder = arguments.data / "stsb/stsbenchmark"
    return {split: folder / f"sts-{split}.csv" for split in ("train", "dev", "test")}


def sentence_pairs(arguments, splits):
    """English alone, or all the languages, each as a group."""
    english_alone, parts = arguments.language == "eng", []
    for language in ["eng"] if english_alone else sorted({*LANGUAGES, arguments.language}):
        paths = sentence_files(arguments, language)
        if not (files := [paths[split] for split in splits if split in paths]):
            continue
        pairs = in_language(files, language)
        if language == "eng" and not english_alone:
            order = np.random.default_rng(0).permutation(len(pairs))
            pairs = pairs.take(order[:ENGLISH_AMONG_OTHERS])
        parts.append(pairs)
    if not parts:
        raise SystemExit(f"{arguments.data / 'semrel'} holds no training set; check --data.")
    return reduce(add, parts)


def sentences(arguments):
    task, language, split = arguments.task, arguments.language, arguments.split
    train = sentence_pairs(arguments, ["train"] if split == "dev" else ["train", "dev"])
    name = "eng" if language == "eng" else "multilingual"
    if split == "cv":  # Pairs are drawn singly, since the task's own splits share sentences too.
        fold = np.random.default_rng(1).permutation(len(train)) % FOLDS
        fold[(train.groups == "eng") & (language != "eng")] = -1
        return cross_validate(name, [train], fold, "spearman", arguments.out, arguments)
    unlabelled = arguments.data / f"semrel/{language}/{language}_{split}.csv"
    asked = in_language(
        [sentence_files(arguments, language).get(split, unlabelled)], language, None
    )
    values = scores(name, [train], asked, arguments.out / "runs" / f"{task}-{language}", arguments)
    if task == "semrel":
        write_predictions(arguments.out / f"pred_{language}_a.csv", asked, values, "semrel")
    if asked.rows[0].label is not None:
        summarise(f"{task} {language} {split}", values, asked, "spearman")


def options():
    made = parser(__doc__, work=False)
    made.add_argument("task", choices=["comedi", "semrel", "stsb"])
    made.add_argument("--split", default="test", help="dev, test or cv")
    made.add_argument("--folds", type=int, choices=range(1, 6), default=5, help="cv: how many")
    made.add_argument("--shards", type=Path, required=True)
    made.add_argument("--out", type=Path, required=True)
    made.add_argument("--budget", type=float, help="the seconds for each run")
    made.add_argument("--all-uses", action="store_true", help="comedi: train on all the data")
    made.add_argument("--language", default="eng", help="semrel: the folder's name")
    made.add_argument("--no-fine-tune", dest="fine_tune", action="store_false")
    made.add_argument("--precision", choices=["int8", "bf16", "fp32"], default="int8")
    return made


if __name__ == "__main__":
    chosen = options().parse_args()
    (comedi if chosen.task == "comedi" else sentences)(chosen)
