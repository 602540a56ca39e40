"""`data raters` and weighted labels: simulated raters on real rows, real votes, and crowd-kit."""

import logging

import numpy as np
import pandas as pd
from common import parser, semrel, show
from scipy.stats import spearmanr
from sklearn.metrics import cohen_kappa_score

import trainers

RATERS, VOTES = 12, 4  # Rater 0 votes at random, and rater 1 has the scale the wrong way round.


def simulate(truth, levels, rng, ordinal):
    """Return (row, rater, vote). The ten honest raters differ in their care and their bias."""
    noise, bias = rng.uniform(0.4, 1.2, RATERS), rng.normal(0, 0.35, RATERS)
    accuracy, votes = rng.uniform(0.65, 0.95, RATERS), []
    for row, true in enumerate(truth):
        for rater in rng.choice(RATERS, VOTES, replace=False):
            if ordinal:
                vote = np.clip(round(rng.normal(true + bias[rater], noise[rater])), 0, levels - 1)
            else:
                slip = rng.random() > accuracy[rater]
                vote = (true + slip * rng.integers(1, levels)) % levels
            vote = {0: rng.integers(levels), 1: levels - 1 - vote}.get(rater, vote)
            votes.append((row, f"r{rater}", int(vote)))
    return pd.DataFrame(votes, columns=["id", "rater", "label"])


def with_texts(votes, rows):
    names = ["text_a", "text_b"] if len(rows[0].texts) == 2 else ["text"]
    return votes.assign(**{n: [rows[i].texts[at] for i in votes.id] for at, n in enumerate(names)})


def samples(data, size, seeds):
    """Each data set's name and task, and for each seed its true labels and simulated votes."""
    sets = {
        "SemRel English, five steps": (semrel(data)["train"], "score"),
        "MRPC, two classes": (data / "mrpc/msr-para-train.tsv", "class"),
        "banking77, 77 classes": (data / "banking77/train.csv", "class"),
    }
    for name, (path, task) in sets.items():
        pairs = trainers.read_pairs(path, task=task)
        scores = task == "score"
        truth = 4 * pairs.labels if scores else np.unique(pairs.labels, return_inverse=True)[1]
        levels, drawn = 5 if scores else truth.max() + 1, []
        for rng in map(np.random.default_rng, range(seeds)):
            rows = rng.choice(len(pairs), size, replace=False)
            votes = simulate(truth[rows], levels, rng, scores)
            drawn.append((truth[rows], with_texts(votes, pairs.take(rows).rows)))
        yield name, task, drawn


def worst_by_truth(truth, votes, task):
    """The two worst raters if the true labels were known, which shows what chance allows."""
    measure = (lambda *both: spearmanr(*both).statistic) if task == "score" else cohen_kappa_score
    figures = {name: measure(own.label, truth[own.id]) for name, own in votes.groupby("rater")}
    return {*sorted(figures, key=figures.get)[:2]}


def ranking(data):
    rows = []
    for name, task, drawn in samples(data, size=300, seeds=20):
        found = [trainers.raters(votes, task=task)["raters"] for _, votes in drawn]
        worst = sum({each["name"] for each in own[:2]} == {"r0", "r1"} for own in found)
        best = sum(worst_by_truth(truth, votes, task) == {"r0", "r1"} for truth, votes in drawn)
        marked = [each["name"] in ("r0", "r1") for own in found for each in own if each["doubtful"]]
        rows.append(
            [
                name,
                f"{worst} of 20",
                f"{best} of 20",
                f"{sum(marked)} of 40",
                f"{marked.count(False)} of 200",
            ]
        )
    header = [
        "",
        "both rank worst",
        "given the truth",
        "faulty marked doubtful",
        "honest marked doubtful",
    ]
    show("Simulated: 12 raters, one random and one reversed, 300 rows", header, rows)


def labels_by_method(votes, task):
    """Each method's label for each id, in the ids' order."""
    from crowdkit.aggregation import DawidSkene

    found = {}
    for name, target in (("plain", None), ("weighted", "weighted")):
        pairs = trainers.read_pairs(votes, target=target, task=task, rater="rater")
        found[name] = pairs.labels.astype(float)
    table = votes.rename(columns={"id": "task", "rater": "worker"})[["task", "worker", "label"]]
    peer = DawidSkene(n_iter=100).fit(table)
    shares = peer.probas_.sort_index()
    # For scores, the expected step is fairer to Dawid-Skene than its likeliest.
    best = shares @ shares.columns.to_numpy(float) if task == "score" else peer.labels_.sort_index()
    found["Dawid-Skene"] = best.to_numpy(float)
    return found


def weighting(data):
    rows = []
    for name, task, drawn in samples(data, size=1000, seeds=5):
        figures = [
            [
                spearmanr(labels, truth).statistic if task == "score" else np.mean(labels == truth)
                for labels in labels_by_method(votes, task).values()
            ]
            for truth, votes in drawn
        ]
        rows.append([name, *np.mean(figures, axis=0)])

    # Real votes have no truth, so labels made of three votes are held against the other two.
    pairs = trainers.read_pairs(data / "lewidi/MD-Agreement_train.json", votes="annotations")
    rng, kept, held = np.random.default_rng(0), [], []
    for number, row in enumerate(pairs.rows):
        order = rng.permutation(5)
        kept += [(number, row.raters[at], int(row.ratings[at])) for at in order[:3]]
        held.append([row.ratings[at] for at in order[3:]])
    votes = with_texts(pd.DataFrame(kept, columns=["id", "rater", "label"]), pairs.rows)
    found = labels_by_method(votes, "class").values()
    rows.append(["MD-Agreement, real votes", *(np.mean(x[:, None] == held) for x in found)])
    header = ["", "mean or majority", "weighted", "crowd-kit Dawid-Skene"]
    show("Spearman or accuracy of the labels; simulated raters but for the last row", header, rows)


def real_votes(data):
    sets = {"MD-Agreement train": (data / "lewidi/MD-Agreement_train.json", "class")}
    sets |= {path.name: (path, "score") for path in sorted((data / "wug").iterdir())}
    rows = []
    for name, (path, task) in sets.items():
        report = trainers.raters(path, task=task)
        counts = [len(report["raters"]), report["votes"]]
        doubtful = sum(each["doubtful"] for each in report["raters"])
        rows.append([name, *counts, report["alpha"], report["median_agreement"], doubtful])
    show("Real votes", ["", "raters", "votes", "alpha", "median agreement", "doubtful"], rows)


if __name__ == "__main__":
    given = parser(__doc__, work=False)
    given.add_argument("--only", choices=["ranking", "weighting", "real"])
    args = given.parse_args()
    logging.disable(logging.WARNING)
    if args.only in (None, "ranking"):
        ranking(args.data)
    if args.only in (None, "real"):
        real_votes(args.data)
    if args.only in (None, "weighting"):
        weighting(args.data)
