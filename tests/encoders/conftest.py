import pytest


@pytest.fixture
def torch_alone(monkeypatch):
    """As if the compiled kernels had not been built."""
    monkeypatch.setattr("embedcache.encoders.transformer.kernels.best", lambda: None)
