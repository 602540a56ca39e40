"""Seconds from command to result on SemRel English, and the paper's MLP against a plain loop."""

import subprocess
import sys
import tempfile
from dataclasses import replace

import numpy as np
import torch
from common import parser, race, semrel, show
from torch.utils.data import DataLoader, TensorDataset

from trainers import Pairs
from trainers.dataset import Dataset
from trainers.matrix import Matrix
from trainers.models.base import Resources
from trainers.models.neural.mlp import MLP
from trainers.models.settings import make_settings
from trainers.tasks import task_of


def commands(arguments, out):
    files = semrel(arguments.data)
    cache = ["--shards", arguments.work / "semrel", "--model", arguments.model]
    train = [
        "--train",
        files["train"],
        "--test",
        files["test"],
        "--out",
        out,
        "--overwrite",
        *cache,
    ]
    calls = {
        "--help": ["--help"],
        "build, all cached": ["build", files["train"].parent, *cache],
        **{
            f"train {name}": ["train", name, *train]
            for name in ("cosine", "linear", "xgboost", "mlp")
        },
    }

    def call(words):
        subprocess.run(
            [sys.executable, "-m", "embedcache", *map(str, words)], check=True, capture_output=True
        )

    call(calls["build, all cached"])
    times = race({name: lambda words=words: call(words) for name, words in calls.items()}, 3)
    show(
        f"Commands, with {arguments.model}",
        ["", "s"],
        [[name, f"{t:.2f}"] for name, t in times.items()],
    )


def loops(count=4400, epochs=2):
    settings = replace(make_settings("mlp", "comedi-paper", {}), epochs=epochs)
    x, y = torch.randn(count, 1536), torch.rand(count)
    pairs = Pairs.of([("a", "b")] * count, y.tolist())
    data = Dataset.of(pairs, task_of(pairs)).with_features(
        Matrix(x.numpy(), (), np.zeros(count, int))
    )
    model = MLP(settings, data.task, Resources())
    held = slice(count // 4)

    def plain():
        net = model.network(1536)
        optimiser = torch.optim.AdamW(net.parameters(), 1e-4)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, factor=0.5, patience=2)
        for _ in range(epochs):
            net.train()
            for inputs, labels in DataLoader(TensorDataset(x, y), 32, shuffle=True):
                optimiser.zero_grad()
                torch.nn.functional.mse_loss(net(inputs), labels).backward()
                torch.nn.utils.clip_grad_norm_(net.parameters(), 1.0)
                optimiser.step()
            net.eval()
            with torch.no_grad():
                batches = DataLoader(TensorDataset(x[held], y[held]), 32)
                plateau.step(
                    sum(torch.nn.functional.mse_loss(net(a), b).item() for a, b in batches)
                )

    times = race(
        {"plain": plain, "ours": lambda: model.fit(data, data.take(held))},
        7,
    )
    print(f"The paper's MLP: {times['plain'] / times['ours']:.2f} times a plain loop's speed.")


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--model", default="all-mpnet-base-v2")
    with tempfile.TemporaryDirectory() as scratch:
        commands(options.parse_args(), scratch)
    loops()
