"""What all methods share. A method gives items scores, and never sees which set they are from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from trainedon.models.cache import cache_key
from trainedon.models.encoder import Query, Sample
from trainedon.models.masks import can_mask, draw_masks, keyed_rng
from trainedon.models.suspect import Suspect
from trainedon.results.verify import PaperDraws

Count = Annotated[int, Field(ge=1, le=1_000_000)]
Masks = Annotated[int, Field(ge=1, le=256)]
Share = Annotated[float, Field(gt=0, lt=1)]
MASK_RATIO = {"text": 0.2, "image": 0.75}
QUERIES_AT_ONCE = 256
FEWEST_FITTED = 4
_REVISION = 1  # raise it when a score's definition changes, so that caches drop the old ones


@dataclass(frozen=True, eq=False)
class Item:
    position: int  # in the `Items` that it came from
    id: str
    mask_key: str  # twins share it
    sample: Sample
    content: Any


@dataclass(frozen=True, eq=False)
class Items:
    """Items that are decoded and prepared only when they are needed."""

    ids: Sequence[str]
    mask_keys: Sequence[str]
    load: Callable[[Sequence[int]], list[Any]]

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, positions: Sequence[int] | np.ndarray) -> Items:
        chosen = list(positions)
        return Items(
            [self.ids[i] for i in chosen],
            [self.mask_keys[i] for i in chosen],
            lambda some: self.load([chosen[i] for i in some]),
        )


@dataclass(frozen=True)
class Needs:
    """How a method wants the units used."""

    fitted: int = 0  # units to set aside and fit on
    fitted_from: Literal["both", "published"] = "both"
    fit_passes: int = 0  # queries for each of their items, at most
    sizes: tuple[int, int] | None = None  # one look at so many units; None: doubling looks
    further_queries: int = 0  # for the paper's statistic, at most
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class PaperTest:
    p_value: float
    draws: PaperDraws | None = None


class Method(ABC):
    """A higher score means harder to restore. Work starts at `fit`."""

    names: tuple[str, ...]  # of its scores; each gets an equal share of alpha
    two_sided = True  # under a random split, any dependence on the split is evidence
    default_budget: int | None = None  # queries, unless --max-queries is given

    def __init__(self, suspect: Suspect, knobs: Any, seed: int) -> None:
        self.suspect = suspect
        self.knobs = knobs
        self.seed = seed
        self._fitted_ids: Sequence[str] = ()

    @property
    @abstractmethod
    def passes(self) -> int:
        """Queries for each tested item."""

    def needs(self, published: int, private: int, budget: int | None) -> Needs:
        """Given the units in each set and the queries on offer."""
        return Needs()

    def fit(self, items: Items) -> None:
        self._fitted_ids = items.ids

    @abstractmethod
    def compute(self, items: list[Item]) -> np.ndarray:
        """(N, len(names)) scores."""

    def paper_test(
        self, fitted: Items, sides: Sequence[tuple[Items, np.ndarray]]
    ) -> PaperTest | None:
        """The paper's own statistic, from the tested published and private items and scores."""
        return None

    def score(self, items: list[Item]) -> np.ndarray:
        """`compute`, for the items that the cache does not have."""
        keys = [
            (self.key, one.id, one.mask_key, one.sample.values, one.sample.cells) for one in items
        ]
        rows = self.suspect.remember(
            keys, self.passes, lambda missing: list(self.compute([items[i] for i in missing]))
        )
        return np.stack(rows)

    @cached_property
    def key(self) -> str:
        """Names this method as it was fitted."""
        kind = type(self).__name__
        return cache_key(_REVISION, kind, self.knobs, self.seed, list(self._fitted_ids))

    def masks(self, item: Item) -> np.ndarray:
        """(K, L) the masks that `compute` uses, True = hidden."""
        rng = keyed_rng(self.seed, item.mask_key)
        return draw_masks(item.sample.cells, self.knobs.masks, self.knobs.mask_ratio, rng)

    def chunks(self, items: Items, size: int | None = None) -> Iterator[list[Item]]:
        """Prepared items, less those with nothing to hide. The next chunk loads meanwhile."""
        size = size or max(QUERIES_AT_ONCE // self.passes, 1)
        with ThreadPoolExecutor(1) as loader:
            ahead = loader.submit(self._prepare, items, 0, size)
            for start in range(0, len(items), size):
                chunk = ahead.result()
                ahead = loader.submit(self._prepare, items, start + size, size)
                if chunk:
                    yield chunk

    def _prepare(self, items: Items, start: int, size: int) -> list[Item]:
        positions = range(start, min(start + size, len(items)))
        contents = items.load(positions) if positions else []
        samples = self.suspect.encoder.preparer.prepare(contents) if contents else []
        return [
            Item(i, items.ids[i], items.mask_keys[i], sample, content)
            for i, sample, content in zip(positions, samples, contents, strict=True)
            if can_mask(sample.cells)
        ]


def clean_query(item: Item) -> Query:
    return Query(item.sample, np.zeros(len(item.sample.cells), dtype=bool))
