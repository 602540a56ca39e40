"""What a running service holds. Every model is loaded here, before the first request."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Literal

from embedcache.cache import Cache
from embedcache.encoders.hub import repositories
from embedcache.encoders.model import Model, ModelName
from embedcache.errors import UsageError
from embedcache.keys import Text
from embedcache.lookup import Writing
from embedcache.search.index import Index
from embedcache.selection import held, listed, resolve
from embedcache.service.batching import Batcher, EncoderQueue
from embedcache.service.corpus import Corpus, Search, search_cache
from embedcache.service.lanes import Lane
from embedcache.service.limits import Limits, Refusal
from embedcache.service.metrics import Metrics
from embedcache.service.quota import DiskQuota
from embedcache.service.runs import ServedRun
from embedcache.service.tokens import tokenizer_of
from embedcache.spec import DEFAULT_MODEL, Options, Origin, with_prompt_name
from embedcache.store.catalog import Space, catalog

log = logging.getLogger(__name__)

Callers = Literal["nothing", "vectors", "texts"]

_LAST_BATCH_SECONDS = 5
_NO_NAMES = (None, "", "text-embeddings-inference")  # What clients send to mean any model.


@dataclass(frozen=True)
class Served:
    name: str
    space: Space
    lanes: dict[str | None, list[Lane]]  # by prompt name; several differ only in precision
    search: Search
    tokenizer: Any  # None for a model that is not loaded, or has none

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
        callers: Callers = "vectors",
        keep_texts: bool = True,
        run: ServedRun | None = None,
        corpus: Corpus | None = None,
    ) -> None:
        """`callers` is what is stored of a request. `keep_texts=False` holds for the corpus too."""
        self.limits, self.run = limits, run
        self.metrics = Metrics()
        self.queue = EncoderQueue(limits)
        self.metrics.queue.set_function(lambda: self.queue.texts)
        self.search_thread = ThreadPoolExecutor(1, "embedcache-search")
        self.models: dict[str, Served] = {}
        self._root, self._read_only, self._writing = root, read_only, Writing(keep_texts)
        self._callers, self._corpus = callers, corpus
        self._quota = None if callers == "nothing" else DiskQuota(root, limits, self.metrics)
        self._lanes: dict[str, Lane] = {}
        self._batchers: dict[str, Batcher] = {}  # By the model's content, so that it loads once.

        models, stored = self._choose(models, spaces, options, revision)
        self._add_models([Model(name, revision, device) for name in models], options)
        self._add_run()
        self._add_stored(stored, device)
        # The first that was named answers a request that names none. A cache's order means nothing.
        ordered = models or spaces or len(self.models) == 1
        self._default = next(iter(self.models.values()), None) if ordered else None
        self._add_names(aliases)
        self._start_storing()

    def _choose(
        self,
        models: Sequence[ModelName],
        spaces: Sequence[str],
        options: Options,
        revision: str | None,
    ) -> tuple[Sequence[ModelName], list[Space]]:
        """The models and the stored spaces to serve."""
        root = self._root
        if revision and not models:
            raise UsageError("--revision is that of a --model; name one.")
        if models or spaces:
            return models, [resolve(root, options, space=name).one() for name in spaces]
        # With nothing named, serve what the cache holds; an empty one takes the default.
        if not (self._read_only or catalog(root)):
            return [] if self.run else [DEFAULT_MODEL], []
        stored = _without_prompted_twins(resolve(root, options).spaces)
        if self.limits.evict and len(stored) > 1:
            raise UsageError(
                f"--evict would erase callers' vectors from every space in {root}; name those to "
                f"serve with --model or --space:\n{listed(stored)}"
            )
        return [], stored

    def _add_models(self, models: list[Model], options: Options) -> None:
        root = self._root
        for model in models:
            given = model.name
            if self._read_only:
                found = [resolve(root, options, model).one()]
            else:
                found = resolve(root, options, model, purpose="encode").spaces
            self._add(given, found, model)

    def _add_run(self) -> None:
        if (run := self.run) is not None:
            for space in run.group.spaces:
                siblings = [s for s in run.group.spaces if s.spec.model == space.spec.model]
                self._load(siblings, run.group.model_of(space))
            run.lanes = [self._lane(space) for space in run.group.spaces]

    def _add_stored(self, spaces: list[Space], device: str) -> None:
        for space in spaces:
            shares_model = sum(other.spec.model == space.spec.model for other in spaces) > 1
            name = space.id if shares_model else space.origin.name
            self._add(name, [space], Model.of(space.origin, device))

    def _add_names(self, aliases: Mapping[str, str]) -> None:
        """A model also answers to its space's id, its full and short hub names, and its aliases."""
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

    def _start_storing(self) -> None:
        """Last, since only now are the served spaces known, and the corpus cached."""
        if self._quota is not None:
            # A space without a model gains no vectors, and could not get back any that it lost.
            stores = [lane.store for lane in self._lanes.values()]
            self._quota.start([store for store in stores if store.spec.model in self._batchers])
        if self._callers == "texts" and self._corpus is None:
            log.warning(
                "Every text that a caller sends is stored, and any caller can find it with "
                "/search. --corpus DATA limits what is searched."
            )

    def _load(self, spaces: list[Space], model: Model) -> Origin:
        """Load the spaces' model, unless the service has it already or may not."""
        content = spaces[0].spec.model
        if content not in self._batchers and model.can_load and not self._read_only:
            self._batchers[content] = Batcher(model, self.queue)
        if batcher := self._batchers.get(content):
            return batcher.model.load([space.spec for space in spaces]).origin
        return spaces[0].origin

    def _lane(self, space: Space) -> Lane:
        if space.id not in self._lanes:
            store = self._writing.open(self._root, space)
            batcher = self._batchers.get(space.spec.model)
            store.accept((batcher and batcher.model.origin) or space.origin)
            store.read_one(bytes(16))  # Loads the keys now, so that no request waits for them.
            self._lanes[space.id] = Lane(
                store,
                batcher=batcher,
                queue=self.queue,
                quota=self._quota,
                metrics=self.metrics,
                private=self._callers != "texts",
            )
        return self._lanes[space.id]

    def _add(self, name: str, spaces: list[Space], model: Model) -> None:
        space, origin = spaces[0], self._load(spaces, model)
        lanes: dict[str | None, list[Lane]] = {}
        for prompt_name, each in product([None, *origin.prompts], spaces):
            spec = with_prompt_name(each.spec, origin, prompt_name) if prompt_name else each.spec
            lanes.setdefault(prompt_name, []).append(self._lane(Space(spec, each.origin)))
        batcher = self._batchers.get(space.spec.model)
        if self._corpus is None:
            search = search_cache(Index(Cache(self._root, space=space, mmap=False), save=False))
        else:
            texts = [entry.text for entry in self._corpus.entries]
            store = max((lane.store for lane in lanes[None]), key=lambda each: held(each, texts))
            search = self._corpus.search_in(store, batcher.model if batcher else None)
        tokenizer = tokenizer_of(batcher.model) if batcher else None
        self.models[name] = Served(name, space, lanes, search, tokenizer)

    def the_run(self) -> ServedRun:
        if self.run is None:
            raise Refusal(404, "no run is served; start the service with --run.")
        return self.run

    def names_model(self, name: object) -> bool:
        """Whether a request asks for one model, rather than for the default."""
        return name not in _NO_NAMES or name in self._names

    def find(self, name: object) -> Served:
        """A name is only ever looked up, so a request cannot load a model or reach a path."""
        if isinstance(name, str) and name in self._names:
            return self._names[name]
        if not self.names_model(name) and self._default is not None:
            return self._default
        served = ", ".join(self.models) or "none; start the service with --model"
        if not self.names_model(name) and self.models:
            raise Refusal(400, f"name a model; these are served: {served}.", "model")
        raise Refusal(
            404, f"no such model; these are served: {served}.", "model", "model_not_found"
        )

    def refuse_misses(self) -> None:
        """Those that wait, those being encoded, and all that come later."""
        self.queue.closed = True
        for lane in self._lanes.values():
            lane.refuse_waiting()

    async def close(self) -> None:
        """Give up the misses that still wait, and commit what was encoded."""
        self.queue.closed = True
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_BATCH_SECONDS):
                for batcher in self._batchers.values():
                    await batcher.finish()
        for lane in self._lanes.values():
            await lane.close()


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
