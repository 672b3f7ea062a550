"""`auto` with the model's own head: its pre-training loss on the hidden parts."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trainedon.methods.base import MASK_RATIO, Item, Masks, Method, Share
from trainedon.models.encoder import Query
from trainedon.models.suspect import Suspect
from trainedon.results.defaults import MAX_QUERIES


@dataclass(frozen=True)
class HeadKnobs:
    masks: Masks
    mask_ratio: Share


def default_knobs(suspect: Suspect) -> HeadKnobs:
    if suspect.kind == "text":
        return HeadKnobs(5, MASK_RATIO["text"])
    return HeadKnobs(4, suspect.encoder.mask_ratio or MASK_RATIO["image"])


class HeadLoss(Method):
    names = ("loss",)
    two_sided = False  # training lowers its own loss
    default_budget = MAX_QUERIES

    @property
    def passes(self) -> int:
        return self.knobs.masks

    def compute(self, items: list[Item]) -> np.ndarray:
        queries = [Query(item.sample, mask) for item in items for mask in self.masks(item)]
        losses = self.suspect.ask(queries)
        starts = range(0, len(losses), self.passes)
        means = [np.concatenate(losses[i : i + self.passes]).mean(dtype=float) for i in starts]
        return np.array(means)[:, None]
