"""Encoding speed on a CPU, against sentence-transformers, ONNX Runtime and OpenVINO.

Each model, workload and precision is one piece. Its result is kept under --work, and a piece that
has one is not measured again without --again. The tables show all the results that are there.
"""

import copy
import json
import random
import statistics
import tempfile
import time
from functools import partial
from itertools import product

import numpy as np
import peers
import torch
from common import parser, seconds, semrel, show, texts_of
from scipy.stats import spearmanr

from embedcache import DEFAULT_MODEL, Cache
from embedcache.encoders.base import unit
from embedcache.encoders.hub import locate
from embedcache.encoders.transformer import cpu, int8, kernels, linear
from embedcache.encoders.transformer.probes import centred_cosine
from embedcache.encoders.transformer.reference import load_model
from embedcache.encoders.transformer.weights import Affine
from trainers import read_pairs

LIMIT = 512
PAUSE_SECONDS = 0.3  # A runtime's threads go on spinning after its turn, and would slow the next.
PEER_BATCH = {"short": 16, "long": 4, "single": 1}
STATIC = "static"
OURS, STORING, LIBRARY = "embedcache", "embedcache, storing", "sentence-transformers"


def texts_for(workload, sentences, tokenizer, arguments):
    if workload != "long":
        return sentences[: getattr(arguments, workload)]
    texts, unused = [], iter(sentences)
    for tokens in np.linspace(256, LIMIT - 32, arguments.long):
        texts.append(next(unused))
        while len(tokenizer(texts[-1], verbose=False)["input_ids"]) < tokens:
            texts[-1] += " " + next(unused)
    return texts


def in_turns(encoders, samples):
    """Each encoder's vectors of the first sample, and its median texts a second on the others."""
    vectors = {name: encode(samples[0]) for name, encode in encoders.items()}
    rates = {name: [] for name in encoders}
    for texts, (name, encode) in product(samples[1:], encoders.items()):
        time.sleep(PAUSE_SECONDS)
        rates[name].append(len(texts) / seconds(partial(encode, texts)))
    return {name: statistics.median(each) for name, each in rates.items()}, vectors


def parts(texts, size, count):
    assert size * count <= len(texts), "there are too few texts for so many rounds"
    return [texts[start : start + size] for start in range(0, size * count, size)]


def one_by_one(encode):
    return lambda texts: np.concatenate([encode([text]) for text in texts])


def product_rate(precision):
    """Operations a second of one large product by oneDNN, with nothing around it."""
    rows, weight = torch.randn(2048, 768), torch.randn(3072, 768)
    if precision == "int8":
        packed = int8.prepack(weight.mul(10).to(torch.int8))
        multiply = partial(int8.product, rows.abs().mul(40).byte(), packed, torch.ones(3072))
    else:
        dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        multiply = partial(linear.Prepacked(Affine(weight, None), dtype), rows.to(dtype))
    return 2 * len(rows) * weight.numel() / statistics.median(seconds(multiply) for _ in range(15))


def operations(model, texts):
    """Those of the linear layers' and attention's products."""
    transformer = model[0].auto_model
    lengths = np.array(list(map(len, model.tokenizer(texts, truncation=True)["input_ids"])))
    weights = sum(w.numel() for w in transformer.encoder.layer.parameters() if w.dim() == 2)
    mixing = 2 * transformer.config.hidden_size * transformer.config.num_hidden_layers
    return 2.0 * (weights * lengths.sum() + mixing * (lengths**2).sum())


def transformer_pieces(name, wanted, sentences, arguments):
    """Yield each (workload, precision) with its result."""
    model = load_model(locate(name))
    model.max_seq_length = LIMIT
    peers.export(model, arguments.work / name, sentences[-32:])
    for precision in dict.fromkeys(precision for _, precision in wanted):
        makers = peers.runtimes(model, arguments.work / name, precision)
        if precision != "int8":
            own = model if precision == "fp32" else copy.deepcopy(model).bfloat16()
            makers[LIBRARY] = lambda size, own=own: partial(own.encode, batch_size=size)
        with tempfile.TemporaryDirectory(dir=arguments.work) as shards:
            cache = Cache(shards, name, precision=precision, max_tokens=LIMIT, device="cpu")
            for workload in (workload for workload, each in wanted if each == precision):
                texts = texts_for(workload, sentences, model.tokenizer, arguments)
                encoders = {peer: make(PEER_BATCH[workload]) for peer, make in makers.items()}
                encoders[OURS] = partial(cache.encode, keep=False)
                checked = texts[: 3 if workload == "long" else 32]
                samples = [checked, *[texts] * arguments.rounds]
                if workload == "single":  # Each round's texts are new, since some are stored.
                    encoders[STORING] = cache.encode
                    encoders = {key: one_by_one(encode) for key, encode in encoders.items()}
                    samples = [
                        checked,
                        *parts(sentences[len(texts) :], len(texts), arguments.rounds),
                    ]
                    texts = [text for sample in samples[1:] for text in sample]
                    cache.encode(sentences[-16:])  # So that the cache is not empty.
                rates, vectors = in_turns(encoders, samples)
                true = unit(model.encode(checked))
                cosines = {key: centred_cosine(true, unit(each)) for key, each in vectors.items()}
                done = rates[OURS] * operations(model, texts) / len(texts)
                share = done / product_rate(precision)
                yield (workload, precision), {"rates": rates, "cosines": cosines, "share": share}


def static_pieces(name, wanted, sentences, arguments):
    """all-MiniLM-L6-v2's tokenizer over random vectors, whose values do not bear on the speed."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding

    tokenizer = load_model(locate("all-MiniLM-L6-v2")).tokenizer
    model = SentenceTransformer(modules=[StaticEmbedding(tokenizer, embedding_dim=256)])
    with tempfile.TemporaryDirectory(dir=arguments.work) as folder:
        model.save(f"{folder}/model", create_model_card=False)
        first, second = (Cache(f"{folder}/{n}", f"{folder}/model", device="cpu") for n in "12")
        encoders = {
            LIBRARY: model.encode,
            f"{LIBRARY}, batches of 1,024": partial(model.encode, batch_size=1024),
            OURS: partial(first.encode, keep=False),
            STORING: second.encode,
        }
        # Each round's texts are new, since we remember the tokens of words.
        paths = [arguments.data / "banking77/train.csv", arguments.data / "sst5/train.csv"]
        sentences = sorted(
            {*sentences, *texts_of(*(read_pairs(path, labels=False) for path in paths))}
        )
        random.Random(0).shuffle(sentences)
        samples = parts(sentences, len(sentences) // (arguments.rounds + 1), arguments.rounds + 1)
        rates, vectors = in_turns(encoders, samples)
    cosines = {key: centred_cosine(vectors[LIBRARY], each) for key, each in vectors.items()}
    yield wanted[0], {"rates": rates, "cosines": cosines, "share": None}


def show_accuracy(names, pairs, precisions):
    rows = [[name] for name in names]
    for row, precision in product(rows, precisions):
        with tempfile.TemporaryDirectory() as shards:
            cache = Cache(shards, row[0], precision=precision, normalize=True, device="cpu")
            vectors = cache.encode(texts_of(pairs))
        row.append(spearmanr((vectors[::2] * vectors[1::2]).sum(axis=1), pairs.labels).statistic)
    show("Spearman of the cosine on SemRel English dev", ["", *precisions], rows)


def show_results(title, results):
    rows = []
    for piece, result in sorted(results.items()):
        rates, cosines, share = result["rates"], result["cosines"], result["share"]
        peer = max((name for name in rates if not name.startswith(OURS)), key=rates.get)
        leads = [
            f"{rates[key] / rates[peer]:.2f}" if key in rates else "" for key in (OURS, STORING)
        ]
        rows.append([piece, f"{rates[OURS]:,.1f}", peer, f"{rates[peer]:,.1f}", *leads])
        rows[-1] += [f"{share:.0%}" if share else "", cosines[OURS], cosines[peer]]
    header = ["", "texts/s", "fastest peer", "its texts/s", "our lead", "with storing"]
    show(title, [*header, "share of the product rate", "centred cosine", "the peer's"], rows)


def main(arguments):
    sentences = sorted(set(texts_of(read_pairs(semrel(arguments.data)["train"]))))
    random.Random(0).shuffle(sentences)
    module = kernels.best()
    machine = f"{module.__file__.split('/')[-1].split('.')[0][1:] if module else 'no'} kernels"
    machine += f", {torch.get_num_threads()} threads"
    arguments.work.mkdir(parents=True, exist_ok=True)
    file = arguments.work / f"{machine}.json"
    results = json.loads(file.read_text()) if file.exists() else {}
    # Without its instructions, bf16 is slower than fp32 for everyone.
    precisions = [each for each in arguments.precision if each != "bf16" or cpu.has_bf16()]
    if arguments.accuracy:
        names = [name for name in arguments.model if name != STATIC]
        return show_accuracy(names, read_pairs(semrel(arguments.data)["dev"]), precisions)
    for name in arguments.model:
        pieces = [("short", "fp32")] if name == STATIC else product(arguments.workload, precisions)
        wanted = [p for p in pieces if arguments.again or " ".join([name, *p]) not in results]
        measure = static_pieces if name == STATIC else transformer_pieces
        for piece, result in measure(name, wanted, sentences, arguments) if wanted else ():
            results[" ".join([name, *piece])] = result
            file.write_text(json.dumps(results, indent=1))
    show_results(machine, results)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--model", nargs="+", default=[DEFAULT_MODEL, "all-MiniLM-L6-v2", STATIC])
    options.add_argument("--workload", nargs="+", choices=PEER_BATCH, default=list(PEER_BATCH))
    options.add_argument("--precision", nargs="+", default=["fp32", "bf16", "int8"])
    options.add_argument("--short", type=int, default=200, help="how many sentences")
    options.add_argument("--long", type=int, default=6, help="how many texts of 256 to 512 tokens")
    options.add_argument("--single", type=int, default=32, help="how many texts, one at a time")
    options.add_argument("--rounds", type=int, default=3)
    options.add_argument("--again", action="store_true")
    options.add_argument("--accuracy", action="store_true", help="measure that, and not the speed")
    main(options.parse_args())
