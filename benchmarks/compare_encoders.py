"""`compare` over five encoders, on the test sets of SemRel English and the STS benchmark."""

from common import parser, semrel, show

import trainers
from trainers.reports.comparison import summary

MODELS = [
    "all-MiniLM-L6-v2",
    "all-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
    "paraphrase-multilingual-MiniLM-L12-v2",
    "all-mpnet-base-v2",
]

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--model", nargs="+", default=MODELS)
    options.add_argument("--only", nargs="+", default=["semrel", "stsb"])
    options.add_argument("--precision", choices=["int8", "bf16", "fp32"], default="fp32")
    arguments = options.parse_args()
    sets = {
        "semrel": semrel(arguments.data),
        "stsb": {s: arguments.data / f"stsb/stsbenchmark/sts-{s}.csv" for s in ("train", "test")},
    }
    for name in arguments.only:
        report = trainers.compare(
            arguments.model,
            ["cosine", "linear"],
            sets[name]["train"],
            sets[name]["test"],
            out=arguments.work / f"compare-{name}",
            shards=arguments.work / name,
            precision=arguments.precision,
            overwrite=True,
            progress=True,
        )
        show(name, *summary(report))
