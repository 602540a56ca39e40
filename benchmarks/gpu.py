"""A whole build on a GPU, checked and timed. The default is a random model like XLM-R base."""

import copy
import sys
import tempfile
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
from common import parser, race, show

import embedcache
from embedcache.encoders.hub import locate
from embedcache.encoders.model import Model
from embedcache.encoders.transformer.probes import centred_cosine
from embedcache.encoders.transformer.reference import load_model

WORDS = 30000
LIMIT = 128
CHECKED = 32


def random_model(folder):
    from tokenizers import Tokenizer, pre_tokenizers, processors
    from tokenizers.models import WordLevel
    from transformers import PreTrainedTokenizerFast, XLMRobertaConfig, XLMRobertaModel

    tokens = ["<s>", "<pad>", "</s>", "<unk>", *map(word, range(WORDS))]
    inner = Tokenizer(WordLevel({token: number for number, token in enumerate(tokens)}, "<unk>"))
    inner.pre_tokenizer = pre_tokenizers.Whitespace()
    inner.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    PreTrainedTokenizerFast(
        tokenizer_object=inner, pad_token="<pad>", model_max_length=LIMIT
    ).save_pretrained(folder)
    torch.manual_seed(0)
    XLMRobertaModel(
        XLMRobertaConfig(vocab_size=len(tokens), max_position_embeddings=514)
    ).save_pretrained(folder)
    return folder


def word(number):
    return f"{number:x}" + "z" * (number % 5)


def builder(name, device, precision, texts):
    """A whole `build` into an empty folder, with the model already loaded, as the peer's is."""
    model = Model(name, device=device)

    def build():
        with (
            tempfile.TemporaryDirectory() as shards,
            patch("embedcache.builds.build.Model", lambda *_: model),
        ):
            flags = {"device": device, "precision": precision, "max_tokens": LIMIT}
            embedcache.build(texts, shards, name, **flags)
            return embedcache.Cache(shards).get(texts[:CHECKED])

    return build


def main(name, device, count):
    random = np.random.default_rng(0)
    lengths = random.lognormal(3.2, 0.7, count).clip(2, LIMIT - 2).astype(int)
    texts = [" ".join(map(word, random.integers(WORDS, size=length))) for length in lengths]
    model = load_model(locate(name))
    model.max_seq_length = LIMIT
    true = model.encode(texts[:CHECKED])
    model, half = model.to(device), copy.deepcopy(model).half()
    peers = {"sentence-transformers": partial(model.encode, texts)}
    for size in () if device == "cpu" else (128, 512, 1024):  # Half precision crawls on a CPU.
        peers[f"sentence-transformers fp16, batches of {size}"] = partial(
            half.encode, texts, batch_size=size
        )
    builds = {f"build, {p}": builder(name, device, p, texts) for p in ("fp32", "fp16", "bf16")}
    cosines = {
        key: centred_cosine(true, encode()[:CHECKED].astype(np.float32))
        for key, encode in (peers | builds).items()
    }
    # Each returns arrays on the host, so the device has finished when its time is taken.
    times = race(peers | builds, 3)
    best = min(times[key] for key in peers)
    rows = [[key, f"{count / t:,.0f}", f"{best / t:.2f}", cosines[key]] for key, t in times.items()]
    machine = torch.cuda.get_device_name(device) if device.startswith("cuda") else device
    header = ["", "texts/s", "over the best peer", "centred cosine to the CPU"]
    show(f"{machine}, {count:,} texts", header, rows)
    return cosines["build, fp32"] > 0.9999 and all(cosines[key] > 0.99 for key in builds)


if __name__ == "__main__":
    options = parser(__doc__, data=False, work=False)
    options.add_argument("--model")
    options.add_argument("--device", default="cuda")
    options.add_argument("--texts", type=int, default=65536)
    arguments = options.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        agrees = main(arguments.model or random_model(scratch), arguments.device, arguments.texts)
    sys.exit(0 if agrees else "The vectors disagree with the CPU's.")
