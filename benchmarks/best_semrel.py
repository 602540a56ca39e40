"""The recipes for SemRel and the STS benchmark."""

from common import encode, finished, fit, semrel, show, texts_of, without_leaks

from trainers import Scorer, evaluate, read_pairs, write_predictions

ENGLISH = ("all-mpnet-base-v2", "all-MiniLM-L6-v2", "all-MiniLM-L12-v2", "intfloat/e5-small-v2")
MULTILINGUAL = ("paraphrase-multilingual-MiniLM-L12-v2",)
TUNED_FOR_ENGLISH = ("all-mpnet-base-v2", "intfloat/e5-small-v2")
FINE_TUNING = {
    "freeze": -4,
    "epochs": 1,
    "learning_rate": 3e-4,
    "loss": "pearson",
    "alignment": 0.5,
    "dropout": 0,
    "holdout": 0,
}


def relatedness_data(arguments):
    """The training pairs, less any leak, and the pairs to score."""
    if arguments.task == "stsb":
        folder = arguments.data / "stsb/stsbenchmark"
        train, asked = (folder / f"sts-{split}.csv" for split in ("train", arguments.split))
    else:
        language = arguments.language
        files = semrel(arguments.data, language)
        unlabelled = arguments.data / f"semrel/{language}/{language}_{arguments.split}.csv"
        asked = files.get(arguments.split, unlabelled)
        # A language with no training set of its own learns from English.
        train = files.get("train") or semrel(arguments.data)["train"]
    train, asked = read_pairs(train), read_pairs(asked, labels=None)
    return without_leaks(train, asked), asked


def fine_tuned(model, train, out):
    folder = out / f"tuned-{model.split('/')[-1]}-{train.digest[:8]}"
    finished(folder, "siamese", train, model=model, settings=FINE_TUNING)
    return Scorer.load(folder)


def main(arguments):
    """The mean of `auto` over frozen encoders and of the fine-tuned ones."""
    train, asked = relatedness_data(arguments)
    # On the other languages' small training sets, a fine-tuned encoder lowered the mean on dev.
    frozen, tuned = (*MULTILINGUAL, "LaBSE"), ()
    if arguments.language == "eng":
        frozen, tuned = (*ENGLISH, *MULTILINGUAL), TUNED_FOR_ENGLISH
    spaces = encode(texts_of(train, asked), {name: {} for name in frozen}, arguments)
    scorer = fit("auto", train, spaces, arguments.shards, arguments.out / "frozen")
    results = {"frozen": scorer.score(asked)}
    for model in tuned if arguments.fine_tune else ():
        results[f"fine-tuned {model}"] = fine_tuned(model, train, arguments.out).score(asked)
    results["their mean"] = sum(results.values()) / len(results)
    if arguments.task == "semrel":
        path = arguments.out / f"pred_{arguments.language}_a.csv"
        write_predictions(path, asked, results["their mean"], "semrel")
    if asked.rows[0].label is not None:
        rows = [[name, evaluate(values, asked)["spearman"]] for name, values in results.items()]
        title = f"{arguments.task} {arguments.language} {arguments.split}: {len(asked):,} pairs"
        show(title, ["", "Spearman"], rows)
