"""What a user would write with scikit-learn. Each peer gives its predictions for the test rows."""

from functools import partial

import numpy as np
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    StratifiedKFold,
    cross_val_predict,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import OneHotEncoder, StandardScaler

_SCORING = {
    "accuracy": "accuracy",
    "micro_f1": "f1_micro",
    "macro_f1": "f1_macro",
    "auc": "roc_auc",
}
_MANY_ROWS, _MANY_COLUMNS = 20_000, 2000  # Beyond either, there are three folds and values of C.


def of(task, caches):
    def embed(texts, _):
        return np.hstack([cache.encode(texts) for cache in caches])

    def tf_idf(texts, known):
        return (
            TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
            .fit(known)
            .transform(texts)
        )

    peers = {
        "logistic regression": partial(logistic_regression, task, embed),
        "TF-IDF": partial(logistic_regression, task, tf_idf),
    }
    if any(field.kind != "text" for field in task.fields):
        peers["boosting, the columns alone"] = partial(boosting, task)
    return peers


def logistic_regression(task, vectors, train, test, metric):
    """A pair is |u - v| and u * v, with u and v if that is better."""
    both = train + test
    known = [text for row in train.rows for text in row.texts]
    sides = [vectors(list(x), known) for x in zip(*(row.texts for row in both.rows), strict=True)]
    more = [vectors(list(each), each[: len(train)]) for each in columns(task, both, "text")]
    more += tabular(task, train, both)
    is_sparse, choices = sparse.issparse(sides[0]), [sides]
    if train.paired:
        u, v = sides
        joined = [abs(u - v), u.multiply(v) if is_sparse else u * v]
        choices = [joined, joined + sides]
    tables = [sparse.hstack(x + more, "csr") if is_sparse else np.hstack(x + more) for x in choices]
    large = len(train) > _MANY_ROWS or tables[-1].shape[1] > _MANY_COLUMNS
    grid = [1, 10, 100] if large else [0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000]
    model, name = LogisticRegression(max_iter=1000), "C"
    if task.name == "multilabel":
        model, name = OneVsRestClassifier(model), "estimator__C"
    return tuned(task, model, {name: grid}, tables, train, metric, 3 if large else 5)


def boosting(task, train, test, metric):
    grid = {"max_depth": [2, 4, None], "max_iter": [30, 100], "learning_rate": [0.03, 0.1]}
    x = np.hstack(tabular(task, train, train + test))
    return tuned(task, HistGradientBoostingClassifier(random_state=0), grid, [x], train, metric, 5)


def columns(task, pairs, kind):
    values = zip(*map(task.values_of, pairs.rows), strict=True)
    return [own for own, field in zip(values, task.fields, strict=True) if field.kind == kind]


def tabular(task, train, both):
    encoders = {
        "number": StandardScaler(),
        "category": OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    }
    tables = {kind: np.array(columns(task, both, kind)).T for kind in encoders}
    fitted = [(encoders[kind].fit(x[: len(train)]), x) for kind, x in tables.items() if x.size]
    return [np.nan_to_num(encoder.transform(x)) for encoder, x in fitted]


def tuned(task, model, grid, tables, train, metric, count):
    """The table, the settings and, for F1, one threshold are chosen in folds."""
    marks, multilabel = task.marks(train.labels), task.name == "multilabel"
    y, blocks = marks if multilabel else marks.argmax(axis=1), [row.block for row in train.rows]
    folds = (KFold if multilabel else StratifiedKFold)(count, shuffle=True, random_state=0)
    folds = list(GroupKFold(count).split(y, y, blocks) if blocks[0] else folds.split(y, y))
    scoring = _SCORING.get(metric, "average_precision")
    scoring = "average_precision" if multilabel and metric == "macro_f1" else scoring
    search = partial(GridSearchCV, model, grid, scoring=scoring, cv=folds)
    fits = [(search().fit(x[: len(train)], y), x) for x in tables]
    found, x = max(fits, key=lambda each: each[0].best_score_)
    best, known, new = found.best_estimator_, x[: len(train)], x[len(train) :]
    shares, classes = best.predict_proba(new), np.array(task.classes)
    if not (multilabel or metric == "f1"):
        return shares
    held = cross_val_predict(best, known, y, cv=folds, method="predict_proba")
    held, average = (held, metric.removesuffix("_f1")) if multilabel else (held[:, 1], "binary")
    cut = max(np.arange(0.04, 0.8, 0.02), key=lambda x: f1_score(y, held >= x, average=average))
    if multilabel:
        return [classes[row >= cut].tolist() for row in shares]
    return classes[(shares[:, 1] >= cut).astype(int)].tolist()
