"""From a model's name to its encoder."""

from __future__ import annotations

import logging
from pathlib import Path

from embedcache.encoders import words
from embedcache.encoders.base import Encoder
from embedcache.encoders.fingerprint import files_of, fingerprint_files, has_weights
from embedcache.encoders.hub import Located, locate
from embedcache.errors import ModelError
from embedcache.spec import Origin

log = logging.getLogger(__name__)


def fingerprint_path(path: Path) -> str:
    if file := words.vectors_file(path):
        return words.fingerprint_words(file)
    if not has_weights(path):
        raise ModelError(f"{path} holds no model weights; give --model a model's own folder.")
    return fingerprint_files(files_of(path))


def locate_exactly(name: str, revision: str | None, expected: Origin | None) -> tuple[Located, str]:
    """Find a model and its hash. With `expected`, refuse any content but that of a space."""
    located = locate(name, revision)
    fingerprint = fingerprint_path(located.path)
    if expected is not None and fingerprint != expected.fingerprint:
        raise ModelError(
            f"the space was built with {expected.name} (content {expected.fingerprint[:12]}), but "
            f"{located.source} now has the content {fingerprint[:12]}. Restore the old model, "
            "or build and train again with the new one."
        )
    return located, fingerprint


def load_encoder(
    name: str, revision: str | None = None, device: str = "auto", expected: Origin | None = None
) -> Encoder:
    located, fingerprint = locate_exactly(name, revision, expected)
    if words.vectors_file(located.path):
        return words.WordEncoder(located, fingerprint)
    log.info("Loading %s", name)
    from embedcache.encoders.transformer.encoder import TransformerEncoder

    name = name if located.commit else located.source
    encoder = TransformerEncoder(name, located, fingerprint, device)
    if expected is not None:
        expected.check_same(encoder.origin)
    return encoder
