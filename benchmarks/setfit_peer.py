"""SetFit on the draws of few_labels.py. It runs in an environment of its own, and resumes.

It needs `pip install setfit "transformers<5" "sentence-transformers<6"`, and nothing of ours.
"""

import argparse
import json
import os
import tempfile
import time
from itertools import product
from pathlib import Path

import few_sets

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# Those of SetFit's paper, for English and for other languages.
MODELS = "paraphrase-mpnet-base-v2", "paraphrase-multilingual-mpnet-base-v2"


def measure(name, rows, seed, arguments):
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    train, test = (
        few_sets.draw(name, arguments.data, rows, seed),
        few_sets.load(name, arguments.data)[2],
    )
    started = time.process_time()
    model = SetFitModel.from_pretrained(
        f"sentence-transformers/{MODELS[name not in few_sets.ENGLISH]}"
    )
    texts, labels = map(list, zip(*train, strict=True))
    # By default it takes every pair of rows, and repeats those of one class to make half of all.
    unlike = (len(labels) ** 2 - sum(labels.count(x) ** 2 for x in {*labels})) // 2
    usual = -(-max(2 * unlike, len(labels) * (len(labels) + 1) - 2 * unlike) // 16)
    steps = min(usual, arguments.max_steps)
    with tempfile.TemporaryDirectory() as out:
        how = {"output_dir": out, "save_strategy": "no", "report_to": "none", "seed": seed}
        how |= {"max_steps": steps} if steps < usual else {}
        data = Dataset.from_dict({"text": texts, "label": labels})
        trainer = Trainer(model=model, args=TrainingArguments(**how), train_dataset=data)
        with autocast(arguments.bf16):
            trainer.train_embeddings(texts, labels)
    trainer.train_classifier(texts, labels)
    seconds = time.process_time() - started
    with autocast(arguments.bf16):
        vectors = model.model_body.encode([text for text, _ in test], convert_to_tensor=True)
    found = few_sets.score(name, test, model.model_head.predict(vectors.float().numpy()))
    return {"score": found, "seconds": seconds, "steps": steps, "usual_steps": usual}


def autocast(enabled):
    import torch

    return torch.autocast("cpu", torch.bfloat16, enabled, cache_enabled=False)  # Weights change.


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--data", type=Path, required=True, help="the folder of data sets")
    options.add_argument("--work", type=Path, required=True, help="a folder for the results")
    options.add_argument("--sets", nargs="+", choices=few_sets.SETS, default=list(few_sets.SETS))
    options.add_argument("--rows", nargs="+", type=int, default=[8, 64], help="of each class")
    options.add_argument("--draws", type=int, default=5)
    options.add_argument("--max-steps", type=int, default=10**9, help="shorten its schedule")
    options.add_argument("--bf16", action="store_true", help="twice as fast on a CPU that has it")
    arguments = options.parse_args()
    (folder := arguments.work / "setfit").mkdir(parents=True, exist_ok=True)
    flags = {"bf16": arguments.bf16, "max_steps": arguments.max_steps}
    for path in folder.glob("*.json"):
        if json.loads(path.read_text()).get("flags") != flags:
            raise SystemExit(f"{path} was made with other flags; use another --work.")
    for seed, rows, name in product(range(arguments.draws), arguments.rows, arguments.sets):
        if not (path := folder / f"{name}-{rows}-{seed}.json").exists():
            path.write_text(json.dumps(measure(name, rows, seed, arguments) | {"flags": flags}))
