"""The sets of the few-label benchmarks, as lists of (text, class), and the draws from them."""

import csv
import random
from collections import defaultdict
from functools import cache, partial

OTHER = "none of these"
_GRADES = ["very negative", "negative", "neutral", "positive", "very positive"]


def _lines(path):
    return path.read_text("utf-8", errors="replace").rstrip("\n").split("\n")


def _table(path, text, label, names=None):
    tabs = {"delimiter": "\t"} if path.suffix == ".tsv" else {}
    with open(path, encoding="utf-8", newline="") as file:
        rows = [(row[text], row[label].strip()) for row in csv.DictReader(file, **tabs)]
    return [(text, names[int(label)] if names else label) for text, label in rows]


def _intents(folder):
    return list(zip(_lines(folder / "seq.in"), _lines(folder / "label"), strict=True))


def reviews(data):
    """It has no splits, so it is divided at random."""
    lines = [line.partition(" ") for line in _lines(data / "custrev/custrev.all")]
    rows = [
        (text, ["negative", "positive"][int(label)]) for label, _, text in lines if text.strip()
    ]
    random.Random(0).shuffle(rows)
    return rows[:1000], rows[1000:1500], rows[1500:]


def tweets(name, data):
    folder = data / "tweeteval" / name
    names = dict(line.split("\t") for line in _lines(folder / "mapping.txt"))
    files = (
        [_lines(folder / f"{split}_{part}.txt") for part in ("text", "labels")]
        for split in ("train", "val", "test")
    )
    return [[(x.strip(), names[y]) for x, y in zip(*both, strict=True)] for both in files]


def sst5(data):
    return [
        _table(data / f"sst5/{x}.csv", "text", "label", _GRADES) for x in ("train", "dev", "test")
    ]


def hwu64(data):
    return [_intents(data / "intents/HWU64" / split) for split in ("train", "valid", "test")]


def banking77(data):
    dev, test = (_intents(data / "intents/BANKING77" / split) for split in ("valid", "test"))
    held = {text.lower() for text, _ in dev}
    train = _table(data / "banking77/train.csv", "text", "category")
    return [(x.lower(), y) for x, y in train if x.lower().strip() not in held], dev, test


def counterfactual(language, data):
    paths = (data / f"counterfactual/{language}_{x}.tsv" for x in ("train", "valid", "test"))
    names = ["not counterfactual", "counterfactual"]
    return [_table(path, "sentence", "is_counterfactual", names) for path in paths]


def sib200(language, data):
    paths = (data / "sib200" / language / f"{x}.tsv" for x in ("train", "dev", "test"))
    return [_table(path, "text", "category") for path in paths]


SETS = {
    "reviews": reviews,
    "emotion": partial(tweets, "emotion"),
    "irony": partial(tweets, "irony"),
    "sst5": sst5,
    "counterfactual-en": partial(counterfactual, "EN"),
    "counterfactual-de": partial(counterfactual, "DE"),
    "sib200-de": partial(sib200, "deu_Latn"),
    "sib200-zh": partial(sib200, "zho_Hans"),
    "sib200-sw": partial(sib200, "swh_Latn"),
    "hwu64": hwu64,
    "banking77": banking77,
}
ENGLISH = [name for name in SETS if not name.endswith(("-de", "-zh", "-sw"))]
FIXED = {"hwu64": "intents/HWU64/train_10", "banking77": "intents/BANKING77/train_10"}


@cache
def load(name, data):
    """The training, dev and test rows."""
    return SETS[name](data)


def draw(name, data, rows, seed):
    """So many training rows of each class, or all that it has. The intents' 10 are published."""
    if rows == 10 and name in FIXED:
        return _intents(data / FIXED[name])
    train, dev, test = load(name, data)
    held, by_class = {text for text, _ in dev + test}, defaultdict(list)
    for text, label in random.Random(seed).sample(train, len(train)):
        by_class[label] += [(text, label)] * (text not in held)
    return [row for label in sorted(by_class) for row in by_class[label][:rows]]


def score(name, rows, predicted):
    """Accuracy, or the counterfactual sets' own metric, Matthews' correlation."""
    from sklearn.metrics import accuracy_score, matthews_corrcoef

    metric = matthews_corrcoef if name.startswith("counterfactual") else accuracy_score
    return float(metric([label for _, label in rows], list(predicted)))


def out_of_scope(name, data):
    """The training, dev and test rows of a set with rows that fit no class. Bots have no dev."""
    if name != "banking77-oos":
        parts = (
            _table(data / f"hint3/{name}_{x}.csv", "sentence", "label") for x in ("train", "test")
        )
        train, test = ([(x, OTHER if y == "NO_NODES_DETECTED" else y) for x, y in p] for p in parts)
        return train, [], test
    folder = data / "intents/BANKING77-OOS"
    dev, test = (
        _intents(folder / split)
        + [(x, OTHER) for kind in ("id-oos", "ood-oos") for x, _ in _intents(folder / kind / split)]
        for split in ("valid", "test")
    )
    return _intents(folder / "train"), dev, test
