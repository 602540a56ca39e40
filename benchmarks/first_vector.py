"""The time from starting a process to having one new text's vector."""

import subprocess
import sys
import uuid

from common import parser, race, show

from embedcache import DEFAULT_MODEL

PEER = """
import sys
from sentence_transformers import SentenceTransformer
SentenceTransformer(sys.argv[1], device="cpu", local_files_only=True).encode(input())"""


def run(*words):
    text = f"A new text, {uuid.uuid4()}.".encode()
    subprocess.run([sys.executable, *words], input=text, check=True, capture_output=True)


if __name__ == "__main__":
    options = parser(__doc__, data=False)
    options.add_argument("--model", nargs="+", default=[DEFAULT_MODEL, "all-MiniLM-L6-v2"])
    options.add_argument("--rounds", type=int, default=3)
    arguments = options.parse_args()
    rows = []
    for name in arguments.model:
        build = ["-m", "embedcache", "build", "-", "--model", name, "--shards", arguments.work]
        run(*build)  # Downloads and proves the model, once.
        times = race(
            {"ours": lambda b=build: run(*b), "peer": lambda n=name: run("-c", PEER, n)},
            arguments.rounds,
        )
        rows.append([name, *(f"{t:.2f}" for t in (*times.values(), times["ours"] / times["peer"]))])
    show("Seconds to the first vector", ["", "embedcache", "sentence-transformers", "ratio"], rows)
