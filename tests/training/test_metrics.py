import krippendorff
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

from embedcache.readers import Row
from trainers import Pairs, evaluate
from trainers.auditing.agreement import ordinal_alpha
from trainers.metrics import METRICS
from trainers.predictions import Predictions
from trainers.selection.rank import rank
from trainers.solvers import thresholds
from trainers.tasks import task_of

steps = st.integers(1, 5)


def labelled(labels, groups=None):
    return Pairs.of([(f"a{n}", f"b{n}") for n in range(len(labels))], labels, groups)


@given(st.lists(st.tuples(steps, steps), min_size=3, max_size=30))
def test_figures_equal_scipys_and_krippendorffs(rows):
    predictions, labels = np.array(rows, float).T
    assume(np.ptp(predictions) and np.ptp(labels))
    ours = evaluate(predictions, labelled(labels))
    assert {
        name: ours[name] for name in ("n", "spearman", "pearson", "mse", "alpha")
    } == pytest.approx(
        {
            "n": len(rows),
            "spearman": stats.spearmanr(predictions, labels)[0],
            "pearson": stats.pearsonr(predictions, labels)[0],
            "mse": np.mean((predictions - labels) ** 2),
            "alpha": krippendorff.alpha([predictions, labels], level_of_measurement="ordinal"),
        }
    )


@given(st.lists(st.lists(steps, min_size=2, max_size=4), min_size=2, max_size=12))
def test_alpha_with_missing_raters(units):
    values = np.concatenate(units).astype(float)
    assume(np.ptp(values))
    table = np.array([votes + [np.nan] * (4 - len(votes)) for votes in units]).T
    ours = ordinal_alpha(values, np.repeat(range(len(units)), list(map(len, units))))
    assert ours == pytest.approx(krippendorff.alpha(table, level_of_measurement="ordinal"))


def test_groups_count_equally_and_constants_get_a_reason():
    labels = np.array([0.1, 0.2, 0.3, 0.4, 0.1, 0.2, 0.1, 0.2])
    report = evaluate(np.array([1, 2, 3, 4, 2, 1, 7, 7.0]), labelled(labels, "aaaabbcc"))
    assert report["spearman"] == pytest.approx(0) and "alpha" not in report
    assert report["groups"]["c"]["spearman"] is None
    assert "in 'c', the predictions are constant" in report["reason"]


def test_thresholds_beat_rounding_for_scores_that_hug_the_mean():
    rng, groups, levels = np.random.default_rng(0), np.zeros(600, int), np.arange(1.0, 5)
    labels = rng.choice(levels, 600, p=[0.2, 0.1, 0.1, 0.6])
    scores = 2.5 + 0.2 * (labels + rng.normal(size=600))
    cut = thresholds.apply(
        scores, groups, thresholds.fit(scores, labels, groups, 1, levels), levels
    )
    fitted, rounded = (evaluate(each, labelled(labels))["alpha"] for each in (cut, scores))
    assert fitted > 0.7 > 0.4 > rounded


def test_intervals_widen_with_blocks_and_the_test_tells_real_gaps_from_none():
    rng = np.random.default_rng(0)
    labels = np.repeat(rng.normal(size=30), 10)
    good, poor = (labels + np.repeat(rng.normal(size=30), 10) * noise for noise in (0.5, 4))
    widths = []
    for blocked in (False, True):
        rows = [
            Row((f"a{n}", f"b{n}"), "", label=x, block=str(n // 10) if blocked else None)
            for n, x in enumerate(labels)
        ]
        scores = evaluate(good, Pairs(rows))
        widths.append(scores["interval_high"] - scores["interval_low"])
    assert widths[1] > 2 * widths[0]
    systems = [
        [Predictions.given(task_of(Pairs(rows)), Pairs(rows), x)] for x in (good, poor, good)
    ]
    _, worse, same = rank(METRICS["spearman"], systems, np.arange(300) // 10, 200)
    assert worse.p_value < 0.05 and worse.gap[1] < 0 and same.p_value == 1
