"""Twenty settings of `linear` by `tune`, against one `train --cv`, on SemRel English."""

import json
import subprocess
import sys
from functools import partial

from common import parser, race, semrel, show

PENALTIES = [f"{0.1 * 10 ** (step / 5):.3g}" for step in range(20)]
USUAL = "cosine,standard,learned,topic,overlap,length"
FEATURES = [USUAL, f"{USUAL},ngrams", "cosine,standard,overlap,length", "cosine,learned,topic"]
SEARCHES = {
    "20 penalties": ["penalty=" + ",".join(PENALTIES)],
    "5 penalties, 4 sets of features": [
        "penalty=" + ",".join(PENALTIES[::4]),
        *(f"features={each}" for each in FEATURES),
    ],
}

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--model", default="all-MiniLM-L6-v2")
    options.add_argument("--rounds", type=int, default=3)
    arguments = options.parse_args()
    data = semrel(arguments.data)["train"]
    cache = ["--shards", arguments.work / "semrel", "--model", arguments.model, "--json"]
    shared = [
        "linear",
        "--train",
        data,
        "--cv",
        5,
        "--out",
        arguments.work / "tuned",
        "--overwrite",
    ]

    def call(*words):
        command = [sys.executable, "-m", "embedcache", *map(str, [*words, *cache])]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    def tune(tries):
        report = call("tune", *shared, *(word for each in tries for word in ("--try", each)))
        assert len(report["tuned"]) == 20

    call("build", data)
    calls = {name: partial(tune, tries) for name, tries in SEARCHES.items()}
    times = race({"train --cv 5": lambda: call("train", *shared), **calls}, arguments.rounds)
    rows = [[name, seconds, seconds / times["train --cv 5"]] for name, seconds in times.items()]
    show("From command to result", ["", "seconds", "ratio"], rows)
