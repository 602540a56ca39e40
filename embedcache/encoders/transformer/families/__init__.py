"""The architectures that the packed path runs. Foreign names live only in these files.

Each has `CLASSES`, the transformers classes that it covers; `matches(config)`, for the settings
that it implements; and `read(config, parameters)`, which gives the `Weights`.
"""

from __future__ import annotations

from types import ModuleType

from embedcache.encoders.transformer.families import bert, distilbert, modernbert, mpnet, qwen3

FAMILIES: dict[str, ModuleType] = {
    name: family
    for family in (bert, distilbert, modernbert, mpnet, qwen3)
    for name in family.CLASSES
}
