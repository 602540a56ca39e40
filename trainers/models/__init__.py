"""The models. Each is a file here and a line of this table, and is imported only when chosen."""

from __future__ import annotations

from collections.abc import Set

_ANY, _SCORES, _TWO_ENDS = {"score", "class", "multilabel"}, {"score"}, {"score", "two classes"}
_NONE: set[str] = set()

# Each trainer's model, and the kinds of labels that it takes for pairs and for single texts.
TRAINERS = {
    "cosine": ("cosine:Cosine", _TWO_ENDS, _NONE),
    "overlap": ("cosine:Overlap", _TWO_ENDS, _NONE),
    "linear": ("linear:Linear", _ANY, _ANY),
    "kernel": ("kernel:Kernel", _ANY, _ANY),
    "forest": ("forest:Forest", _ANY, _ANY),
    "xgboost": ("xgboost:XGBoost", _ANY, _ANY),
    "mlp": ("neural.mlp:MLP", _ANY, _ANY),
    "lstm": ("neural.lstm:LSTM", _SCORES, _NONE),
    "bilstm": ("neural.lstm:BiLSTM", _SCORES, _NONE),
    "siamese": ("neural.siamese:Siamese", _ANY, _ANY),
    "ordinal": ("ordinal:Ordinal", _SCORES, _SCORES),
    "auto": ("auto:Auto", _ANY, _ANY),
}


def suits(trainer: str, kinds: Set[str], paired: bool = True) -> bool:
    """Whether a trainer takes labels of these kinds, as `Task.kinds` names them."""
    _, for_pairs, for_texts = TRAINERS[trainer]
    return bool(kinds & (for_pairs if paired else for_texts))
