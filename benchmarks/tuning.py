"""Twenty settings of `linear` by `tune`, against one `train --cv`, on SemRel English."""

import json
import subprocess
import sys

from common import parser, race, semrel, show

PENALTIES = [f"{0.1 * 10 ** (step / 5):.3g}" for step in range(20)]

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

    def tune():
        report = call("tune", *shared, "--try", "penalty=" + ",".join(PENALTIES))
        assert len(report["tuned"]) == len(PENALTIES)

    call("build", data)
    times = race({"train --cv 5": lambda: call("train", *shared), "tune": tune}, arguments.rounds)
    once, twenty = times.values()
    show("Seconds from command to result", [*times, "ratio"], [[once, twenty, twenty / once]])
