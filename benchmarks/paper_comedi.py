"""Chu's MLP for CoMeDi's disagreement ranking, beside its published test scores. It resumes."""

from common import USES, finished, parser, sample_uses, show, texts_of

import embedcache
from embedcache import DEFAULT_MODEL
from trainers import Scorer, evaluate, read_pairs, write_predictions

PUBLISHED = {
    "mean": 0.124,
    "chinese": 0.362,
    "english": 0.018,
    "german": 0.099,
    "norwegian": 0.156,
    "russian": 0.050,
    "spanish": 0.012,
    "swedish": 0.172,
}


def main(arguments):
    def read(split, labels):
        pairs = read_pairs(arguments.data / "comedi/subtask2" / split, labels=labels)
        return sample_uses(pairs, USES.get(split, 0) * arguments.sample)

    labelled = any(arguments.data.glob(f"comedi/subtask2/{arguments.split}/*/labels.tsv"))
    train, asked = read("train", True), read(arguments.split, labelled)
    shards = arguments.work / "comedi-paper"
    flags = {"max_tokens": 128, "precision": arguments.precision, "progress": True}
    spaces = embedcache.build(texts_of(train, asked), shards, arguments.model, **flags).spaces
    out = arguments.work / "runs" / f"comedi-paper-{spaces[0]}-{len(train)}"
    finished(out, "mlp", train, shards=shards, space=spaces, preset="comedi-paper")
    scores = Scorer.load(out, shards).score(asked)
    answer = arguments.work / f"comedi-paper-{arguments.split}" / "answer.zip"
    write_predictions(answer, asked, scores, "comedi")
    print(f"The submission is {answer}.")
    if labelled:
        report = evaluate(scores, asked)
        measured = {"mean": report, **report["groups"]}
        rows = [[name, value, measured[name]["spearman"]] for name, value in PUBLISHED.items()]
        title = f"{arguments.model}; {len(train):,} training pairs, {len(asked):,} scored"
        show(title, ["", "published, test", f"measured, {arguments.split}"], rows)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--split", default="dev", help="it is scored if it has labels")
    options.add_argument("--model", default=DEFAULT_MODEL, help="the paper's, by default")
    options.add_argument("--sample", action="store_true", help="use best.py's sample of the uses")
    options.add_argument("--precision", choices=["int8", "bf16", "fp32"], default="fp32")
    main(options.parse_args())
