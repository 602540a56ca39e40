"""An example of each command that needs an argument, for its help and for a call that lacks it."""

_DATA = "--train train.csv --test test.csv"

# In an order in which they run, in a folder with the two files.
EXAMPLES = {
    "build": "embedcache build train.csv test.csv --model all-MiniLM-L6-v2",
    "train": f"embedcache train linear {_DATA} --out runs/linear",
    "train-mlp": f"train-mlp --shards shards {_DATA}",
    "tune": f"embedcache tune linear {_DATA} --try penalty=1,10,100 --out runs/tuned",
    "report": "embedcache report runs/linear runs/tuned --out report.html",
    "predict": "embedcache predict runs/linear test.csv --out predictions.csv",
    "evaluate": "embedcache evaluate predictions.csv test.csv",
    "bundle": "embedcache bundle runs/linear --out scorer",
    "distill": "embedcache distill runs/linear test.csv --model all-MiniLM-L6-v2 --out runs/small",
    "search": 'embedcache search "a late bus"',
    "duplicates": "embedcache duplicates train.csv",
    "export": "embedcache export test.csv --out for-the-laptop",
    "remove": 'embedcache remove --text "Coffee keeps me awake."',
    "prune": "embedcache prune --keep train.csv --older-than 30d --dry-run",
    "merge": "embedcache merge for-the-laptop",
    "word-vectors": "embedcache word-vectors fasttext train.csv --out words",
    "compare": f"embedcache compare --model all-MiniLM-L6-v2 --model words {_DATA} --out compared",
    "data stats": "embedcache data stats train.csv",
    "data split": "embedcache data split train.csv --out parts",
    "data merge": "embedcache data merge train.csv test.csv --out all.jsonl",
    "data leaks": f"embedcache data leaks {_DATA}",
    "data raters": "embedcache data raters votes.csv --rater annotator",
    "data review": "embedcache data review train.csv --run runs/linear --out review.csv",
}


def example_for(command_path: str) -> str | None:
    return EXAMPLES.get(command_path.removeprefix("embedcache "))
