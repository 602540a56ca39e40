"""Small data sets for each task, and an encoder that is the sum of a text's words."""

import random
import re
from dataclasses import replace

import numpy as np
from helpers import WORDS, related_pairs, true_vectors

from embedcache import CustomEncoder, Span
from trainers import Pairs
from trainers.dataset import Dataset
from trainers.tasks import task_of

TOPICS = {"billing": WORDS[:3], "delivery": WORDS[3:6], "returns": WORDS[6:9]}


def sum_of_words(texts):
    return np.array([true_vectors(text.split(), 24).sum(axis=0) + 1e-3 for text in texts])


BAG = CustomEncoder(sum_of_words, name="bag", version="1", dim=24)


def texts(count, seed, task="class"):
    """Each text has two words of each of its topics, and three of none."""
    rng, rows = random.Random(seed), []
    for number in range(count):
        topics = [list(TOPICS)[number % 3]]
        if task == "multilabel":
            topics = sorted(rng.sample(list(TOPICS), rng.choice([0, 1, 1, 2])))
        words = [word for topic in topics for word in rng.sample(TOPICS[topic], 2)]
        words += rng.sample(WORDS[9:], 3)
        rng.shuffle(words)
        label = {"class": topics[:1], "multilabel": [topics], "score": [number % 3 + 0.5]}[task][0]
        rows.append({"text": f"{' '.join(words)} {seed}-{number}", "label": label})
    return rows


def pairs(count, seed, task="class"):
    """Labelled by how many words they share."""
    rows = []
    for _, first, second, score in related_pairs(count, seed):
        names = [name for name, least in (("close", 4), ("related", 2)) if score >= least]
        label = {"class": "yes" if score >= 3 else "no", "multilabel": names, "score": score}[task]
        rows.append({"text_a": first, "text_b": second, "label": label})
    return rows


def entailments(count, seed):
    """The first text entails the second if it has all its words, and more."""
    rng, rows = random.Random(seed), []
    for number in range(count):
        words = rng.sample(WORDS, 7)
        long, short = " ".join(words), " ".join(rng.sample(words, 4))
        first, second, label = (long, short, "entails") if number % 2 else (short, long, "neutral")
        rows.append({"premise": first, "hypothesis": second, "label": label})
    return rows


def dataset(texts, labels, vectors):
    """With one space, named "space", that has a vector for each distinct text in turn."""
    rows = Pairs.of(texts, labels)
    return Dataset.of(rows, replace(task_of(rows), groups=("",)), lambda _: {"space": vectors})


def knows_names(texts):
    """As `sum_of_words`, where a topic's name means its words."""
    lists = [re.findall(r"[\w-]+", text) for text in texts]
    return sum_of_words([" ".join(x for w in each for x in TOPICS.get(w, [w])) for each in lists])


NAMED = CustomEncoder(knows_names, name="named", version="1", dim=24)


def strays(count, seed, label="none"):
    """Texts of none of the topics, and none of their other words."""
    rng = random.Random(seed)
    words = [word.upper() + "x" for word in WORDS]
    return [{"text": " ".join(rng.sample(words, 5)), "label": label} for _ in range(count)]


def uses(count, seed, scale=(0, 1)):
    """Each text holds both topics, so only the target words tell whether a pair's agree."""
    rng, pairs, labels = np.random.default_rng(seed), [], []
    topics = list(TOPICS.values())[:2]

    def use(topic):
        words = [rng.choice(each) for each in topics] + list(rng.choice(WORDS[9:], 3))
        target, text = words[topic], " ".join(rng.permutation(words))
        start = f" {text} ".index(f" {target} ")
        return Span(text, start, start + len(target))

    for _ in range(count):
        first, second = rng.integers(2, size=2)
        pairs.append((use(first), use(second)))
        labels.append(float(scale[int(first == second)]))
    return Pairs.of(pairs, labels)
