"""What the service says of itself, in OpenAI's and Text Embeddings Inference's terms."""

from __future__ import annotations

from typing import Any

import embedcache
from embedcache.service.batching import BATCH_CHARS, BATCH_TEXTS
from embedcache.service.state import Served, Service

_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}


def describe_model(name: str, served: Served) -> dict[str, Any]:
    common = {"object": "model", "created": 0, "owned_by": "embedcache"}
    return {"id": name, **common, "space": served.space.id, "dim": served.space.spec.dim}


def describe_service(service: Service, name: str | None) -> dict[str, Any]:
    """`/info`, of the named model or else the first. Null stands for what is not known."""
    served = service.find(name or next(iter(service.models), None))
    spec, origin, limits = served.space.spec, served.space.origin, service.limits
    pooling = origin.pooling if spec.pool == "model" else spec.pool
    return {
        "model_id": origin.name,
        "model_sha": origin.commit,
        "served_model_name": served.name,
        "model_dtype": _DTYPES.get(spec.precision, "int8"),
        "model_type": {"embedding": {"pooling": pooling or spec.pool}},
        "max_input_length": spec.max_tokens,
        "max_batch_tokens": spec.max_tokens and min(BATCH_CHARS, BATCH_TEXTS * spec.max_tokens),
        "max_client_batch_size": limits.inputs,
        "max_concurrent_requests": limits.queue,
        "auto_truncate": limits.auto_truncate,
        "tokenization_workers": 1,
        "version": embedcache.__version__,
    }
