"""`compare` over five encoders, on the test sets of SemRel English and the STS benchmark."""

from best import ENGLISH, MULTILINGUAL
from common import parser, semrel, show

import trainers
from trainers.reports.comparison import summary

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--model", nargs="+", default=[*ENGLISH, *MULTILINGUAL])
    options.add_argument("--only", nargs="+", default=["semrel", "stsb"])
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
            overwrite=True,
            progress=True,
        )
        show(name, *summary(report))
