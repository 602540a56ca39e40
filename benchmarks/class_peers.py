"""What a user would write with scikit-learn. Each peer gives its predictions for the test rows."""

from functools import partial

import numpy as np
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import OneHotEncoder, StandardScaler

_SCORING = {"accuracy": "accuracy", "micro_f1": "f1_micro", "macro_f1": "f1_macro"}
_MANY_ROWS = 20_000  # Beyond, there are two folds and three values of C.


def of(task, caches):
    def embed(texts, _):
        return np.hstack([cache.encode(texts) for cache in caches])

    def tf_idf(texts, known):
        return TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True).fit(known).transform(texts)

    peers = {
        "logistic regression": partial(logistic_regression, task, embed),
        "TF-IDF": partial(logistic_regression, task, tf_idf),
    }
    if any(field.kind != "text" for field in task.fields):
        peers["boosting, the columns alone"] = partial(boosting, task)
    return peers


def logistic_regression(task, vectors, train, test, metric):
    """A pair is |u - v| and u * v. Each text field has its own vector."""
    both = train + test
    sides = [list(side) for side in zip(*(row.texts for row in both.rows), strict=True)]
    known = [text for row in train.rows for text in row.texts]
    blocks = [vectors(side, known) for side in sides]
    if train.paired:
        u, v = blocks
        blocks = [abs(u - v), u.multiply(v) if sparse.issparse(u) else u * v]
    texts = columns(task, both, "text")
    blocks += [vectors(list(each), each[: len(train)]) for each in texts]
    blocks += tabular(task, train, both)
    x = sparse.hstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.hstack(blocks)
    grid = [0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000] if len(train) < _MANY_ROWS else [1, 3, 10]
    model = LogisticRegression(max_iter=1000)
    if task.name == "multilabel":
        return tuned(task, OneVsRestClassifier(model), {"estimator__C": grid}, x, train, metric)
    return tuned(task, model, {"C": grid}, x, train, metric)


def boosting(task, train, test, metric):
    grid = {"max_depth": [2, 4, None], "max_iter": [30, 100], "learning_rate": [0.03, 0.1]}
    x = np.hstack(tabular(task, train, train + test))
    return tuned(task, HistGradientBoostingClassifier(random_state=0), grid, x, train, metric)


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


def tuned(task, model, grid, x, train, metric):
    """Settings, and for F1 one threshold, are chosen in folds. `x` ends with the test rows."""
    known, new, marks = x[: len(train)], x[len(train) :], task.marks(train.labels)
    multilabel = task.name == "multilabel"
    y, blocks = marks if multilabel else marks.argmax(axis=1), [row.block for row in train.rows]
    count = 5 if len(train) < _MANY_ROWS else 2
    folds = GroupKFold(count) if blocks[0] else KFold(count, shuffle=True, random_state=0)
    folds = list(folds.split(known, groups=blocks if blocks[0] else None))
    scoring = _SCORING.get(metric, "roc_auc" if metric == "auc" else "average_precision")
    best = GridSearchCV(model, grid, scoring=scoring, cv=folds).fit(known, y).best_estimator_
    shares, classes = best.predict_proba(new), np.array(task.classes)
    if not (multilabel or metric == "f1"):
        return shares
    held = cross_val_predict(best, known, y, cv=folds, method="predict_proba")
    held, average = (held, metric.removesuffix("_f1")) if multilabel else (held[:, 1], "binary")
    cut = max(np.arange(0.04, 0.8, 0.02), key=lambda x: f1_score(y, held >= x, average=average))
    if multilabel:
        return [classes[row >= cut].tolist() for row in shares]
    return classes[(shares[:, 1] >= cut).astype(int)].tolist()
