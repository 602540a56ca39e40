"""Real models of each architecture, small enough to make in a test."""

import random
import string

import numpy as np
from helpers import WORDS

from embedcache.spec import Options, make_spec

RNG = random.Random(0)
TEXTS = [" ".join(RNG.choices(WORDS, k=RNG.randint(1, 45))) for _ in range(60)]
TEXTS += ["", "ban <pad> kol", " Ban, KOL! é "]
FAMILIES = ["bert", "roberta", "xlm-roberta", "mpnet", "distilbert", "modernbert", "qwen3"]
EXTRAS = {
    "modernbert": {"local_attention": 8, "global_attn_every_n_layers": 2, "bos_token_id": 0}
    | {"cls_token_id": 0, "eos_token_id": 2, "sep_token_id": 2},
    "qwen3": {"num_key_value_heads": 2, "head_dim": 16},
}


def tokenizer(limit):
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    letters = string.ascii_lowercase + string.digits + string.punctuation
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *WORDS, *letters, *("##" + c for c in letters)]
    inner = Tokenizer(models.WordPiece({t: n for n, t in enumerate(tokens)}, unk_token="<unk>"))
    inner.normalizer = normalizers.Lowercase()
    inner.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    inner.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> </s> $B </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    special = {"cls_token": "<s>", "pad_token": "<pad>", "sep_token": "</s>", "unk_token": "<unk>"}
    return PreTrainedTokenizerFast(tokenizer_object=inner, model_max_length=limit, **special)


def save_encoder(folder, kind="bert", seed=0, limit=32, half=False, layers=3):
    import torch
    from transformers import AutoConfig, AutoModel

    words = tokenizer(limit)
    sizes = {"hidden_size": 32, "num_hidden_layers": layers, "num_attention_heads": 4}
    sizes["hidden_dim" if kind == "distilbert" else "intermediate_size"] = 64
    sizes |= EXTRAS.get(kind, {})
    config = AutoConfig.for_model(
        kind, vocab_size=len(words), max_position_embeddings=66, pad_token_id=1, **sizes
    )
    torch.manual_seed(seed)
    model = AutoModel.from_config(config)
    for name, parameter in model.named_parameters():
        # Biases start at zero and norms at one, which would hide a path that forgot them.
        parameter.data += torch.randn_like(parameter) * (0.5 if "word_emb" in name else 0.06)
    (model.half() if half else model).save_pretrained(folder)
    words.save_pretrained(folder)
    return str(folder)


def save_stack(folder, encoder, pooling="mean", dense=False, normalize=False, **keywords):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    stack = [modules.Transformer(encoder), modules.Pooling(32, pooling)]
    stack += [modules.Dense(32, 16)] * dense + [modules.Normalize()] * normalize
    SentenceTransformer(modules=stack, device="cpu", **keywords).save(
        str(folder), create_model_card=False
    )
    return str(folder)


def reference(name, **keywords):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(name, device="cpu", **keywords)


def vectors(encoder, texts=TEXTS, **options):
    spec = make_spec(encoder.origin, Options(**options))
    result = np.full((len(texts), spec.dim), np.nan, np.float32)
    for part in encoder.encode(texts, {spec: range(len(texts))}):
        result[part.indexes] = part.vectors
    return result


def gap(first, second):
    return np.abs(first - second).max()


def scale_weight(folder, name, row, factor):
    from safetensors.torch import load_file, save_file

    weights = {k: v.clone() for k, v in load_file(f"{folder}/model.safetensors").items()}
    weights[name][row] *= factor
    save_file(weights, f"{folder}/model.safetensors")
