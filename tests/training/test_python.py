"""Tables in memory, pickles, and the scikit-learn estimators."""

import pickle
import shutil

import labelled
import numpy as np
import pandas as pd
import pytest
from helpers import python
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.preprocessing import MultiLabelBinarizer

import trainers
from embedcache import Cache, InputError, UsageError
from embedcache.readers import Reader, ReadOptions
from trainers import Classifier, Regressor, Scorer

GIVEN = {"shards": "shards", "model": labelled.BAG}


def as_table(kind, rows):
    import datasets
    import polars
    import pyarrow

    return {
        "pandas": lambda rows: pd.DataFrame(rows, index=range(len(rows), 0, -1)),
        "polars": polars.DataFrame,
        "arrow": pyarrow.Table.from_pylist,
        "datasets": datasets.Dataset.from_list,
        "columns": lambda rows: {name: [row[name] for row in rows] for name in rows[0]},
    }[kind](rows)


@pytest.mark.parametrize("kind", ["pandas", "polars", "arrow", "datasets", "columns"])
@pytest.mark.parametrize("task", ["score", "class", "multilabel"])
def test_every_kind_of_table_reads_as_its_rows_do(kind, task):
    rows = [{"body": x["text"], "y": x["label"], "n": 1} for x in labelled.texts(12, 1, task)]
    table, columns = as_table(kind, rows), {"text": "body", "label": "y"}
    found = trainers.read_pairs(table, **columns)
    assert found.task == task and found.digest == trainers.read_pairs(rows, **columns).digest
    assert len(list(Reader(ReadOptions(column="body")).texts(table))) == 12
    rows[3]["body"] = None
    with pytest.raises(InputError, match="row 3: the text in 'body' is empty"):
        trainers.read_pairs(as_table(kind, rows), **columns)


def test_a_datasets_class_labels_keep_their_names():
    import datasets

    data = datasets.Dataset.from_list(rows := labelled.texts(6, 1)).class_encode_column("label")
    assert trainers.read_pairs(data).labels.tolist() == [row["label"] for row in rows]
    with pytest.raises(InputError, match=r"data\['train'\]"):
        trainers.read_pairs(datasets.DatasetDict(train=data))


def test_every_function_takes_a_dataframe_and_its_columns_names():
    names, columns = {"text": "body", "label": "y"}, {"text": "body", "label": "y"}
    train, test = (pd.DataFrame(labelled.texts(45, n)).rename(columns=names) for n in (1, 2))
    report = trainers.train("linear", train, test=test, encode_missing=True, **GIVEN, **columns)
    assert trainers.evaluate(report["run"], test, **columns) == report["test"]
    predicted = Scorer.load(report["run"]).predict(test, text="body")
    assert predicted == Scorer.load(report["run"]).predict(test["body"])
    accuracy = trainers.evaluate(pd.Series(predicted), test, **columns)["accuracy"]
    assert accuracy == report["test"]["accuracy"] == (test["y"] == predicted).mean()
    assert trainers.stats([train, test], **columns)["classes"]["billing"] == 30
    assert len(trainers.split(train, **columns)["train"]) in (35, 36, 37)
    assert len(trainers.merge([train, test, test[:5]], **columns)) == 90
    assert len(trainers.leaks(train, train[:5], **columns)) == 5
    with pytest.raises(UsageError, match="no keyword 'lable'"):
        trainers.read_pairs(train, lable="y")
    with pytest.raises(UsageError, match=r"Pairs\.of"):
        trainers.read_pairs([("a", "b", 1)])
    with pytest.raises(UsageError, match="read a table with read_pairs"):
        trainers.Pairs.of(train[["body"]], train["y"])


def test_a_pickled_scorer_needs_no_run_folder_and_keeps_nothing_if_told():
    report = trainers.train("kernel", labelled.pairs(60, 1), encode_missing=True, **GIVEN)
    scorer = Scorer.load(report["run"], model=labelled.BAG, keep=False, threshold=0.9)
    pair = "ban new", "ban old"
    expected = scorer.score([pair])[0]
    with open("scorer.pickle", "wb") as file:
        pickle.dump(scorer, file)
    shutil.rmtree(report["run"])
    code = f"""
import pickle
scorer = pickle.loads(pickle.dumps(pickle.load(open("scorer.pickle", "rb"))))
print(scorer.threshold, scorer.score([{pair}])[0])"""
    assert list(map(float, python(code).split())) == pytest.approx([0.9, expected])
    assert not Cache("shards").contains(pair).any()


def columns_of(rows):
    table = pd.DataFrame(rows)
    return table.drop(columns="label"), table["label"]


def test_the_classifier_works_in_cross_validation_and_a_parallel_grid_search():
    X, y = columns_of(labelled.texts(90, 1))
    scores = cross_val_score(Classifier(**GIVEN), X["text"], y, cv=3, scoring="roc_auc_ovr")
    assert scores.min() > 0.95
    grid = {"trainer": ["linear", "kernel"], "settings__features": ["length", "vector"]}
    search = GridSearchCV(Classifier(**GIVEN), grid, cv=2, n_jobs=2, error_score="raise").fit(X, y)
    assert search.best_params_["settings__features"] == "vector" and search.best_score_ > 0.75
    assert (pickle.loads(pickle.dumps(search)).predict(X) == y).mean() > 0.9


@pytest.mark.parametrize("codes", [[10, 9], [True, False], ["10", "9"], ["b", "B "], [1.0, 0.0]])
def test_the_classifier_gives_back_the_labels_that_it_was_given(codes):
    X, y = columns_of(labelled.pairs(60, 1))
    y = np.where(y == "yes", *codes)
    model = Classifier("cosine", **GIVEN).fit(X, y)
    predicted = model.predict(X)
    assert predicted.dtype == y.dtype and (predicted == y).mean() > 0.75
    assert np.array_equal(model.classes_[model.predict_proba(X).argmax(axis=1)], predicted)


def test_the_classifier_takes_an_indicator_matrix_and_the_regressor_scores():
    X, y = columns_of(labelled.texts(90, 1, "multilabel"))
    marks = MultiLabelBinarizer(classes=["unused", *labelled.TOPICS]).fit_transform(y)
    assert cross_val_score(Classifier(**GIVEN), X, marks, cv=3, scoring="f1_micro").min() > 0.65
    X, y = columns_of(labelled.pairs(90, 1, "score"))
    assert cross_val_score(Regressor(**GIVEN), X, y, cv=3).min() > 0.9


def test_the_classifier_takes_weights_and_numpys_seeds_and_keeps_classes_that_read_alike():
    X, y = columns_of(labelled.texts(60, 1))
    model = Classifier(**GIVEN, random_state=np.int64(3), settings={"features": "length"})
    for name in ("billing", "returns"):
        assert set(model.fit(X, y, sample_weight=np.where(y == name, 50, 1)).predict(X)) == {name}
    assert pickle.loads(pickle.dumps(model)).predict(X).tolist() == ["returns"] * 60
    alike = np.array(["1", "1.0", "2"] * 20)
    assert (Classifier(**GIVEN).fit(X, alike).predict(X) == alike).mean() > 0.9
