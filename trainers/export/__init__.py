"""A run as one ONNX graph: torch twins of its features and models, and the checks of them."""
