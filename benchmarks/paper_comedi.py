"""Chu's MLP for CoMeDi's disagreement ranking, beside its published test scores. It resumes."""

from best import USES
from common import finished, parser, sample_uses, show, texts_of

import embedcache
import trainers
from embedcache import DEFAULT_MODEL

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

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--split", default="dev")
    options.add_argument("--model", default=DEFAULT_MODEL, help="the paper's, by default")
    options.add_argument("--sample", action="store_true", help="use best.py's sample of the uses")
    arguments = options.parse_args()
    train, held = (
        sample_uses(
            trainers.read_pairs(arguments.data / "comedi/subtask2" / split),
            USES.get(split, 0) * arguments.sample,
        )
        for split in ("train", arguments.split)
    )
    shards = arguments.work / "comedi-paper"
    spaces = embedcache.build(
        texts_of(train, held), shards, arguments.model, max_tokens=128, progress=True
    ).spaces
    out = arguments.work / "runs" / f"comedi-paper-{spaces[0]}-{arguments.split}-{len(train)}"
    report = finished(
        out, "mlp", train, test=held, shards=shards, space=spaces, preset="comedi-paper"
    )["test"]
    measured = {"mean": report, **report["groups"]}
    rows = [[name, value, measured[name]["spearman"]] for name, value in PUBLISHED.items()]
    title = f"{arguments.model}; {len(train):,} training pairs, {len(held):,} scored"
    show(title, ["", "published, test", f"measured, {arguments.split}"], rows)
