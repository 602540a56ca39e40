"""Real models of each architecture, small enough to make in a test."""

import string

from helpers import WORDS


def tokenizer(limit):
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    letters = string.ascii_lowercase + string.digits + string.punctuation
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *WORDS, *letters, *("##" + c for c in letters)]
    inner = Tokenizer(models.WordPiece({t: n for n, t in enumerate(tokens)}, unk_token="<unk>"))
    inner.normalizer = normalizers.Lowercase()
    inner.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    inner.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    special = {"cls_token": "<s>", "pad_token": "<pad>", "sep_token": "</s>", "unk_token": "<unk>"}
    return PreTrainedTokenizerFast(tokenizer_object=inner, model_max_length=limit, **special)


def save_encoder(folder, kind="bert", seed=0, limit=32, half=False):
    import torch
    from transformers import AutoConfig, AutoModel

    words = tokenizer(limit)
    sizes = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4}
    sizes["hidden_dim" if kind == "distilbert" else "intermediate_size"] = 64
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
