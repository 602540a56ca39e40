"""The trainers, one file each. Each is imported only when it is chosen."""

TRAINERS = {
    "cosine": "trainers.models.cosine:Cosine",
    "overlap": "trainers.models.overlap:Overlap",
    "linear": "trainers.models.linear:Linear",
    "kernel": "trainers.models.kernel:Kernel",
    "forest": "trainers.models.forest:Forest",
    "xgboost": "trainers.models.boosting:XGBoost",
    "mlp": "trainers.models.neural.mlp:MLP",
    "lstm": "trainers.models.neural.lstm:LSTM",
    "bilstm": "trainers.models.neural.lstm:BiLSTM",
    "siamese": "trainers.models.neural.siamese:Siamese",
    "ordinal": "trainers.models.ordinal:Ordinal",
    "auto": "trainers.models.auto:Auto",
}
_FOR_ANY_TASK = ("linear", "kernel", "forest", "xgboost", "mlp", "siamese", "auto")


def suits(trainer: str, task: str, classes: int, paired: bool) -> bool:
    """Whether a trainer takes this task, with this many classes, over pairs or single texts."""
    if trainer in _FOR_ANY_TASK:
        return True
    if task == "score":
        return paired or trainer == "ordinal"
    return trainer in ("cosine", "overlap") and (task, classes, paired) == ("class", 2, True)
