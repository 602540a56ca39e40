"""Agreement and speed on a GPU. With no --model, random weights of XLM-R base's shape are used."""

import sys
import tempfile

import numpy as np
import torch
from common import parser, race, show
from encoder import LIMIT, ours

from embedcache.encoders import model_files
from embedcache.encoders.loading import load_encoder
from embedcache.encoders.transformer.probes import centred_cosine

WORDS = 30000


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


def main(name, device, count):
    random = np.random.default_rng(0)
    lengths = random.lognormal(3.2, 0.7, count).clip(2, LIMIT - 2).astype(int)
    texts = [" ".join(map(word, random.integers(WORDS, size=length))) for length in lengths]
    encoder, model = load_encoder(name, device=device), model_files.load_sentence_transformer(name)
    model.max_seq_length = LIMIT
    true = model.encode(texts[:32])
    model, half = model.to(device), model_files.load_sentence_transformer(name).to(device).half()
    half.max_seq_length = LIMIT
    sizes = () if device == "cpu" else (128, 512, 1024)  # Half precision crawls on a CPU.
    encoders = {
        "sentence-transformers": model.encode,
        **{
            f"sentence-transformers fp16, batches of {n}": lambda t, n=n: half.encode(
                t, batch_size=n
            )
            for n in sizes
        },
        **{f"embedcache {p}": ours(encoder, {"precision": p}) for p in ("fp32", "fp16", "bf16")},
    }
    cosines = {
        key: centred_cosine(true, encode(texts)[:32].astype(np.float32))
        for key, encode in encoders.items()
    }
    # Each returns arrays on the host, so the device has finished when its time is taken.
    times = race({key: lambda encode=encode: encode(texts) for key, encode in encoders.items()}, 3)
    rows = [
        [key, f"{count / t:,.0f}", f"{times['sentence-transformers'] / t:.2f}", cosines[key]]
        for key, t in times.items()
    ]
    machine = torch.cuda.get_device_name(device) if device.startswith("cuda") else device
    show(f"{machine}, {count:,} texts", ["", "texts/s", "ratio", "centred cosine to the CPU"], rows)
    return cosines["embedcache fp32"] > 0.9999 and cosines["embedcache fp16"] > 0.99


if __name__ == "__main__":
    options = parser(__doc__, data=False, work=False)
    options.add_argument("--model")
    options.add_argument("--device", default="cuda")
    options.add_argument("--texts", type=int, default=32768)
    arguments = options.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        agrees = main(arguments.model or random_model(scratch), arguments.device, arguments.texts)
    sys.exit(0 if agrees else "The vectors disagree with the CPU's.")
