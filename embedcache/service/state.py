"""What a running service holds. Every model is loaded here, before the first request."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from embedcache.cache import Cache
from embedcache.encoders.hub import repositories
from embedcache.encoders.model import Model, ModelName
from embedcache.errors import UsageError
from embedcache.keys import Text
from embedcache.lookup import Writing
from embedcache.search.index import Index
from embedcache.selection import fitting, for_encoding, held, prefer
from embedcache.service.lanes import EncoderQueue, Lane
from embedcache.service.limits import Limits, Refusal
from embedcache.service.metrics import Metrics
from embedcache.spec import DEFAULT_MODEL, Options, with_prompt_name
from embedcache.store.catalog import Space, catalog

# Takes pairs, their group if the caller names one, and whether to use cached vectors only.
Score = Callable[[Sequence[tuple[Text, Text]], str | None, bool], np.ndarray]


@dataclass(frozen=True)
class Served:
    name: str
    space: Space
    lanes: dict[str | None, list[Lane]]  # by prompt name; several differ only in precision
    index: Index

    def lane(self, texts: Sequence[Text], prompt_name: object = None) -> Lane:
        if not isinstance(prompt_name, str | None) or prompt_name not in self.lanes:
            names = ", ".join(filter(None, self.lanes)) or "none"
            raise Refusal(400, f"no such prompt; this model has: {names}.", "prompt_name")
        lanes = self.lanes[prompt_name]
        return lanes[0] if len(lanes) == 1 else max(lanes, key=lambda each: held(each.store, texts))


class Service:
    def __init__(
        self,
        root: Path,
        *,
        models: Sequence[ModelName] = (),
        spaces: Sequence[str] = (),
        options: Options,
        aliases: Mapping[str, str],
        limits: Limits,
        revision: str | None = None,
        device: str = "auto",
        read_only: bool = False,
        keep_texts: bool = True,
        score: Score | None = None,
    ) -> None:
        self.limits, self.score = limits, score
        self.metrics = Metrics()
        self.queue = EncoderQueue(root, limits, self.metrics)
        self._root, self._read_only, self._writing = root, read_only, Writing(keep_texts)
        self._lanes: dict[str, Lane] = {}
        self.models: dict[str, Served] = {}

        if revision and not models:
            raise UsageError("--revision is that of a --model; name one.")
        chosen = [prefer(root, fitting(root, options, None, space)) for space in spaces]
        if not models and not spaces:
            # With nothing named, serve what the cache holds; an empty one takes the default.
            if read_only or catalog(root):
                chosen = _without_prompted_twins(fitting(root, options))
            elif score is None:
                models = [DEFAULT_MODEL]
        for name in models:
            model = Model(name, revision, device)
            given = model.name
            if read_only:
                found = [prefer(root, fitting(root, options, model), given=options)]
            else:
                [found] = for_encoding(root, [options], model)
            self._add(given, found, model)
        loaded: dict[str, Model] = {}
        for space in chosen:
            model = loaded.setdefault(space.spec.model, Model.of(space.origin, device))
            twins = sum(other.spec.model == space.spec.model for other in chosen) > 1
            self._add(space.id if twins else space.origin.name, [space], model)

        # The first that was named answers a request that names none. A cache's order means nothing.
        ordered = models or spaces or len(self.models) == 1
        self._default = next(iter(self.models.values()), None) if ordered else None
        self._names = {served.space.id: served for served in self.models.values()}
        for name, served in self.models.items():
            if served.space.origin.source in repositories(name) or name.count("/") == 1:
                short = served.space.origin.source.removeprefix("sentence-transformers/")
                self._names |= {served.space.origin.source: served, short: served}
        self._names |= self.models
        for alias, name in aliases.items():
            if name not in self._names:
                raise UsageError(
                    f"the alias {alias} names {name}, which is not served; add --model."
                )
            self.models[alias] = self._names[alias] = self._names[name]

    def _add(self, name: str, spaces: list[Space], model: Model) -> None:
        space, encodes = spaces[0], not self._read_only and model.can_load
        origin = model.load([each.spec for each in spaces]).origin if encodes else space.origin
        lanes: dict[str | None, list[Lane]] = {}
        for prompt_name, each in product([None, *origin.prompts], spaces):
            spec = with_prompt_name(each.spec, origin, prompt_name) if prompt_name else each.spec
            if spec.id not in self._lanes:
                store = self._writing.open(self._root, Space(spec, each.origin))
                store.accept(origin)
                store.read_one(bytes(16))  # Loads the keys now, so that no request waits for them.
                self._lanes[spec.id] = Lane(store, model if encodes else None, self.queue)
            lanes.setdefault(prompt_name, []).append(self._lanes[spec.id])
        index = Index(Cache(self._root, space=space, mmap=False), save=False)
        self.models[name] = Served(name, space, lanes, index)

    def find(self, name: object) -> Served:
        """A name is only ever looked up, so a request cannot load a model or reach a path."""
        if isinstance(name, str) and name in self._names:
            return self._names[name]
        if name is None and self._default is not None:
            return self._default
        served = ", ".join(self.models) or "none; start the service with --model"
        if name is None and self.models:
            raise Refusal(400, f"name a model; these are served: {served}.", "model")

        raise Refusal(
            404, f"no such model; these are served: {served}.", "model", "model_not_found"
        )

    async def close(self) -> None:
        for lane in self._lanes.values():
            await lane.close()
        self.queue.thread.shutdown()
        self.queue.scoring.shutdown()


def _without_prompted_twins(spaces: list[Space]) -> list[Space]:
    """A space that `prompt_name` reaches from another is no model of its own."""

    def is_twin(space: Space) -> bool:
        return any(
            with_prompt_name(plain.spec, plain.origin, name) == space.spec != plain.spec
            for plain in spaces
            if plain.spec.prompt == plain.origin.default_prompt and not plain.spec.route
            for name in plain.origin.prompts
        )

    return [space for space in spaces if not is_twin(space)]
