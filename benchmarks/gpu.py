"""On a GPU: whole builds of short and long texts, fine-tuning, and a profile, in eight minutes.

The default model is a random one of XLM-R base's size, so nothing is downloaded. The peer to beat
is sentence-transformers without padding, which needs the flash-attn package.
"""

import copy
import sys
import tempfile
import time
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
from common import parser, seconds, show

import embedcache
from embedcache.encoders.hub import locate
from embedcache.encoders.model import Model
from embedcache.encoders.transformer.probes import centred_cosine
from embedcache.encoders.transformer.reference import load_model
from embedcache.encoders.transformer.tunable import Tunable
from embedcache.errors import first_line

DEADLINE = time.monotonic() + 420  # No turn begins after it.
WORDS = 30000
LIMIT = 512
CHECKED = 8
STEP_TEXTS = 64
PEER, UNPADDED = "sentence-transformers", "sentence-transformers fp16 without padding"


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


def random_texts(lengths):
    words = np.array([word(number) for number in range(WORDS)], object)
    random = np.random.default_rng(0)
    return [" ".join(words[random.integers(WORDS, size=length)]) for length in lengths]


def builder(name, device, precision):
    """A whole `build` into an empty folder, with the model already loaded, as the peer's is."""
    model = Model(name, device=device)

    def build(texts):
        with (
            tempfile.TemporaryDirectory() as shards,
            patch("embedcache.builds.build.Model", lambda *_: model),
        ):
            flags = {"device": device, "precision": precision, "max_tokens": LIMIT}
            embedcache.build(texts, shards, name, **flags)
            return embedcache.Cache(shards).get(texts[:CHECKED])

    return build


def encoding_peers(model, name, device):
    from sentence_transformers import SentenceTransformer

    peers = {PEER: copy.deepcopy(model).to(device).encode}
    if device == "cpu":  # Half precision crawls there.
        return peers
    halves = {f"{PEER} fp16": copy.deepcopy(model).half().to(device)}
    try:
        settings = {"dtype": torch.float16, "attn_implementation": "flash_attention_2"}
        flash = SentenceTransformer(str(locate(name).path), device=device, model_kwargs=settings)
        flash.max_seq_length = LIMIT
        if not flash[0].can_flatten_inputs:
            raise ValueError("it cannot drop this model's padding")
        halves[UNPADDED] = flash
    except (ImportError, ValueError) as error:
        print(f"NOT MEASURED: {UNPADDED}, the peer to beat ({first_line(error)}).")
    for key, half in halves.items():
        for size in (128, 512):
            peers[f"{key}, batches of {size}"] = partial(half.encode, batch_size=size)
    return peers


def whole_steps(texts):
    return STEP_TEXTS * max(1, int(texts) // STEP_TEXTS)


def rates(contenders, texts, turn_seconds):
    """Texts a second, as the better of two turns. A turn takes as many texts as fit its time.

    Each contender returns only when the device has finished.
    """
    found, counts = {}, dict.fromkeys(contenders, whole_steps(len(texts) / 64))
    for turn in range(3):  # The first is short, and only finds the counts.
        for key, count in list(counts.items()):
            if time.monotonic() > DEADLINE:
                print(f"Out of time before turn {turn} of {key}.")
                continue
            try:
                rate = count / seconds(partial(contenders[key], texts[:count]))
            except torch.OutOfMemoryError:
                print(f"Out of memory: {key}.")
                del counts[key]
                continue
            counts[key] = whole_steps(min(len(texts), rate * turn_seconds))
            if turn:
                found[key] = max(rate, found.get(key, 0))
    return found


def show_rates(title, found, peers, cosines):
    best = max((found[key] for key in peers if key in found), default=np.nan)
    rows = [[k, f"{r:,.0f}", f"{r / best:.2f}", cosines.get(k, "")] for k, r in found.items()]
    show(title, ["", "texts/s", "over the best peer", "centred cosine to the CPU"], rows)


def tuning_contenders(model, name, device):
    """Steps of AdamW over all layers, on the cosines of pairs, in bf16 where the device has it."""
    ours = Tunable(name, LIMIT, None, device)
    precision, padded = ours.precisions("auto")[1], copy.deepcopy(model).to(device).train()

    def packed_vectors(texts):
        states = ours.upper(ours.windows(texts), None, precision, dropout=0.1)
        return torch.stack([each.mean(dim=0) for each in states])

    def padded_vectors(texts):
        features = padded.preprocess(texts)
        features = {k: v.to(device) if torch.is_tensor(v) else v for k, v in features.items()}
        with torch.autocast(ours.device.type, torch.bfloat16, enabled=precision == "bf16"):
            return padded(features)["sentence_embedding"].float()

    def trainer(module, vectors_of):
        optimiser = torch.optim.AdamW(module.parameters(), 1e-5, fused=True)

        def train(texts):
            for start in range(0, len(texts) - STEP_TEXTS + 1, STEP_TEXTS):
                first, second = vectors_of(texts[start : start + STEP_TEXTS]).chunk(2)
                loss = (torch.cosine_similarity(first, second) - 0.5).square().mean()
                loss.backward()
                optimiser.step()
                optimiser.zero_grad()
            return loss.item()

        return train

    return {
        f"{PEER} {precision}": trainer(padded, padded_vectors),
        f"embedcache {precision}": trainer(ours.transformer, packed_vectors),
    }


def show_profile(title, action, device):
    with torch.profiler.profile() as profile:
        taken = seconds(action)
    key = "self_cpu_time_total" if device == "cpu" else "self_device_time_total"
    table = profile.key_averages().table(sort_by=key, row_limit=15, max_name_column_width=50)
    print(f"\n{title}, in {taken:.2f} s with the profiler\n{table}", flush=True)


def main(name, arguments):
    device, count, random = arguments.device, arguments.texts, np.random.default_rng(0)
    workloads = {
        "Short texts": random_texts(random.lognormal(3.2, 0.7, count).clip(2, 126).astype(int)),
        "Long texts": random_texts(random.integers(254, LIMIT - 1, max(STEP_TEXTS, count // 12))),
    }
    print(torch.cuda.get_device_name(device) if device.startswith("cuda") else device)
    model = load_model(locate(name))
    model.max_seq_length = LIMIT
    peers = encoding_peers(model, name, device)
    builds = {f"build, {p}": builder(name, device, p) for p in ("fp32", "fp16", "bf16")}
    agrees = True
    for title, texts in workloads.items():
        true = model.encode(texts[:CHECKED])
        cosines = {
            key: centred_cosine(true, encode(texts[:CHECKED]).astype(np.float32))
            for key, encode in (peers | builds).items()
        }
        agrees &= cosines["build, fp32"] > 0.9999 and all(cosines[key] > 0.98 for key in builds)
        found = rates(peers | builds, texts, arguments.turn)
        show_rates(title, found, peers, cosines)
        if time.monotonic() < DEADLINE and "build, fp16" in found:
            some = texts[: max(CHECKED, int(found["build, fp16"] * arguments.turn / 4))]
            show_profile(f"{title} in fp16", partial(builds["build, fp16"], some), device)
    del peers, builds
    if time.monotonic() < DEADLINE:
        contenders, texts = tuning_contenders(model, name, device), workloads["Short texts"]
        show_rates("Fine-tuning", rates(contenders, texts, arguments.turn), [*contenders][:1], {})
        steps = partial([*contenders.values()][1], texts[: 2 * STEP_TEXTS])
        show_profile("Two steps of fine-tuning", steps, device)
    return agrees


if __name__ == "__main__":
    options = parser(__doc__, data=False, work=False)
    options.add_argument("--model")
    options.add_argument("--device", default="cuda")
    options.add_argument("--texts", type=int, default=65536, help="the most in one turn")
    options.add_argument("--turn", type=float, default=4, help="the seconds of one turn")
    arguments = options.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        agrees = main(arguments.model or random_model(scratch), arguments)
    sys.exit(0 if agrees else "The vectors disagree with the CPU's.")
