import functools
import ssl

import pytest

_shared_tls_context = functools.cache(ssl.create_default_context)


@pytest.fixture(autouse=True)
def one_tls_context(monkeypatch):
    """Each new HTTP client would read all the root certificates, though no test uses TLS."""
    monkeypatch.setattr(ssl, "create_default_context", _shared_tls_context)


@pytest.fixture
def prompt_commits(monkeypatch):
    """For a test that would otherwise wait a second for each of the service's commits."""
    monkeypatch.setattr("embedcache.service.lanes.FLUSH_SECONDS", 0.02)
