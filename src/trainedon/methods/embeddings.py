"""`auto` without the model's head: scores from token embeddings, a pooled vector or logits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from trainedon import progress
from trainedon.errors import InputError
from trainedon.methods.base import (
    FEWEST_FITTED,
    MASK_RATIO,
    Count,
    Item,
    Items,
    Masks,
    Method,
    Needs,
    Share,
    clean_query,
)
from trainedon.methods.embedding_scores import SCORES, Passes
from trainedon.models.encoder import Query
from trainedon.models.suspect import Suspect
from trainedon.results.defaults import MAX_QUERIES

_NAME = f"({'|'.join(SCORES)})"


@dataclass(frozen=True)
class EmbeddingKnobs:
    masks: Masks
    mask_ratio: Share
    fitted: Count
    scores: Annotated[str, Field(pattern=f"^{_NAME}(,{_NAME})*$")]


# Masks, fitted units and scores, as docs/methods.md measures them. An image's signal lies mostly
# in its clean pass, so further masks cost more than they bring.
_DEFAULTS = {
    ("text", "tokens"): (5, 32, "drift"),
    ("text", "pooled"): (5, 64, "relative,ridge"),
    ("image", "tokens"): (1, 32, "spread,ridge,drift"),
    ("image", "pooled"): (1, 64, "spread,ridge,drift"),
}


def default_knobs(suspect: Suspect) -> EmbeddingKnobs:
    masks, fitted, scores = _DEFAULTS[suspect.kind, suspect.access]
    return EmbeddingKnobs(masks, MASK_RATIO[suspect.kind], fitted, scores)


class EmbeddingScores(Method):
    default_budget = MAX_QUERIES

    def __init__(self, suspect: Suspect, knobs: EmbeddingKnobs, seed: int) -> None:
        super().__init__(suspect, knobs, seed)
        self.names = tuple(dict.fromkeys(knobs.scores.split(",")))

    @property
    def passes(self) -> int:
        return 1 + self.knobs.masks

    def needs(self, published: int, private: int, budget: int | None) -> Needs:
        units = min(published + private, (budget or np.inf) // self.passes)
        fitted = min(self.knobs.fitted, max(int(units // 8), FEWEST_FITTED))
        return Needs(fitted, fit_passes=self.passes)

    def fit(self, items: Items) -> None:
        super().fit(items)
        fitted: list[Passes] = []
        with progress.task("Fitting", len(items)) as advance:
            for chunk in self.chunks(items):
                fitted += self._passes(chunk, self.suspect.ask_once)
                advance(len(chunk))
        if not fitted:
            raise InputError("The model's tokenizer finds no words in these texts. Check --column.")
        tokens = self.suspect.access == "tokens"
        grid = getattr(self.suspect.encoder.preparer, "grid", None) if tokens else None
        self._scorers = [SCORES[name](fitted, grid) for name in self.names]

    def compute(self, items: list[Item]) -> np.ndarray:
        passes = self._passes(items, self.suspect.ask)
        return np.array([[scorer(one) for scorer in self._scorers] for one in passes])

    def _passes(
        self, items: list[Item], ask: Callable[[Sequence[Query]], list[np.ndarray]]
    ) -> list[Passes]:
        masks = [self.masks(item) for item in items]
        queries = []
        for item, hidden in zip(items, masks, strict=True):
            queries += [clean_query(item), *(Query(item.sample, mask) for mask in hidden)]
        answers = ask(queries)
        passes = []
        for number, hidden in enumerate(masks):
            outputs = np.stack(answers[number * self.passes : (number + 1) * self.passes])
            if self.suspect.access == "pooled":
                outputs, hidden = outputs[:, None], np.ones((len(hidden), 1), dtype=bool)
            passes.append(Passes(outputs[0], outputs[1:], hidden))
        return passes
