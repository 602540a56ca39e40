"""The trainers, one file each. Each is imported only when it is chosen."""

TRAINERS = {
    "cosine": "trainers.models.cosine:Cosine",
    "overlap": "trainers.models.overlap:Overlap",
    "linear": "trainers.models.linear:Linear",
    "kernel": "trainers.models.kernel:Kernel",
    "forest": "trainers.models.forest:Forest",
    "xgboost": "trainers.models.boosting:XGBoost",
    "mlp": "trainers.models.mlp:MLP",
    "lstm": "trainers.models.lstm:LSTM",
    "bilstm": "trainers.models.lstm:BiLSTM",
    "siamese": "trainers.models.siamese:Siamese",
    "ordinal": "trainers.models.ordinal:Ordinal",
    "auto": "trainers.models.auto:Auto",
}
