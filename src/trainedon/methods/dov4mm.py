"""DOV4MM as published: a trained decoder, and a t-test on K draws of N difficulties.

Xie et al., "Dataset Ownership Verification for Pre-trained Masked Models", 2025.
"""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field

from trainedon import progress
from trainedon.errors import ModelError
from trainedon.methods import decoders
from trainedon.methods.base import (
    MASK_RATIO,
    Count,
    Item,
    Items,
    Method,
    Needs,
    PaperTest,
    Share,
    clean_query,
)
from trainedon.models.device import has_bfloat16, pick_device
from trainedon.models.encoder import Query
from trainedon.models.faults import needing_memory
from trainedon.models.masks import draw_masks, keyed_rng
from trainedon.models.suspect import Suspect
from trainedon.results.verify import PaperDraws
from trainedon.stats.looks import FEWEST
from trainedon.stats.paper import redraw_p_value, redraws

_KEPT_BYTES = 3 << 29  # of clean passes held in memory; the rest are asked for again
_decoding = partial(
    needing_memory,
    "running DOV4MM's decoder",
    "Lower --set batch, width or depth, choose another --device, or use --method auto.",
)


@dataclass(frozen=True)
class Dov4mmKnobs:
    mask_ratio: Share
    width: Count = 512
    depth: Count = 8
    heads: Count = 16
    fitted: Count = 20_000
    epochs: Count = 50
    draws: Annotated[int, Field(ge=2, le=10_000)] = 30  # K
    draw_size: Count = 1024  # N
    difficulty: Literal["relative", "raw"] = "relative"
    t_test: Literal["independent", "paired"] = "independent"
    decoder_sees: Literal["all", "visible"] = "all"
    schedule: Literal["constant", "cosine"] = "constant"
    learning_rate: Share = 1e-3
    batch: Count = 64

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError(f"width={self.width} must be a multiple of heads={self.heads}")


def default_knobs(suspect: Suspect) -> Dov4mmKnobs:
    return Dov4mmKnobs(MASK_RATIO[suspect.kind])


def fast_knobs(suspect: Suspect) -> Dov4mmKnobs:
    sizes = {"width": 128, "depth": 4, "heads": 4, "fitted": 10_000, "epochs": 5}
    return replace(default_knobs(suspect), draws=10, draw_size=512, **sizes)  # type: ignore[arg-type]


class Dov4mm(Method):
    """An item's score is its difficulty in the first draw that holds it."""

    names = ("difficulty",)
    passes = 2

    def __init__(self, suspect: Suspect, knobs: Dov4mmKnobs, seed: int) -> None:
        super().__init__(suspect, knobs, seed)
        self._clean: dict[str, np.ndarray] = {}
        self._room = _KEPT_BYTES
        self._device = pick_device(suspect.device)
        # A server's answers cost money, so all are cached; a local model's would fill the disk.
        self._ask = suspect.ask_once if suspect.encoder.host else suspect.ask

    def needs(self, published: int, private: int, budget: int | None) -> Needs:
        preset = self.knobs
        whole = 2 * (preset.fitted * preset.epochs + 3 * preset.draws * preset.draw_size)
        share = min((budget or whole) / whole, 1.0)
        fitted, size = max(int(share * preset.fitted), 1), max(int(share * preset.draw_size), 1)
        if fitted + size > published:
            fitted = max(min(fitted, published // 2, published - FEWEST), 1)
        size = min(size, fitted, published - fitted, private)
        self.knobs = replace(preset, fitted=fitted, draw_size=size)
        note = (
            f"The preset was scaled down to {fitted:,} fitted items and draws of {size:,}, from "
            f"{preset.fitted:,} and {preset.draw_size:,}, to fit the data and the query limit."
        )
        rng = keyed_rng(self.seed, "draws")
        pools = (fitted, published - fitted, private)
        self._draws = [redraws(pool, preset.draws, size, rng) for pool in pools]  # (K, N) each
        sizes = (int(self._draws[1].max()) + 1, int(self._draws[2].max()) + 1)
        further = 2 * (3 * preset.draws * size - sum(sizes))
        notes = () if self.knobs == preset else (note,)
        return Needs(fitted, "published", 2 * preset.epochs, sizes, further, notes)

    def masks(self, item: Item, number: object = 0) -> np.ndarray:
        cells = item.sample.cells
        if not self.suspect.encoder.whole_words:
            cells = np.where(cells < 0, -1, np.arange(len(cells)))
        rng = keyed_rng(self.seed, item.mask_key, number)
        return draw_masks(cells, 1, self.knobs.mask_ratio, rng)

    @_decoding()
    def fit(self, items: Items) -> None:
        """Train the decoder. Each epoch is cached, so an interrupted run goes on from the last."""
        super().fit(items)
        self._decoder = self._new_decoder()
        optimiser = torch.optim.Adam(self._decoder.parameters(), fused=True)
        with progress.task("Training the decoder", self.knobs.epochs * len(items)) as advance:
            for epoch in range(self.knobs.epochs):

                def train(epoch: int = epoch) -> np.ndarray:
                    self._train_epoch(items, epoch, optimiser, advance)
                    return _packed([self._decoder.state_dict(), optimiser.state_dict()])

                packed = self.suspect.remember_step((self.key, "epoch", epoch), train)
                weights, moments = torch.load(io.BytesIO(packed.data), "cpu", weights_only=True)
                self._decoder.load_state_dict(weights)
                optimiser.load_state_dict(moments)

    @_decoding()
    def compute(self, items: list[Item], number: int = 0) -> np.ndarray:
        """Redraws are most of the work and no part of the verdict, so they may use bfloat16."""
        with torch.no_grad():
            values = self._difficulties(items, number, fast=number > 0)
        return values.cpu().double().numpy()[:, None]

    def paper_test(self, fitted: Items, sides: Sequence[tuple[Items, np.ndarray]]) -> PaperTest:
        def draw_all() -> np.ndarray:
            pools = [(fitted, np.empty((0, 1))), *sides]
            with progress.task("The paper's draws", 3 * self.knobs.draws) as advance:
                pairs = zip(pools, self._draws, strict=True)
                return np.array([self._means(*pool, draws, advance) for pool, draws in pairs])

        key = (self.key, "draws", [list(items.ids) for items, _ in sides])
        baseline, *tested = self.suspect.remember_step(key, draw_all)
        relative = self.knobs.difficulty == "relative"
        published, private = (means - baseline if relative else means for means in tested)
        p_value = redraw_p_value(published, private, paired=self.knobs.t_test == "paired")
        return PaperTest(p_value, PaperDraws(published.tolist(), private.tolist(), relative))

    def _means(self, items: Items, scores: np.ndarray, draws: np.ndarray, advance: Any) -> list:
        """Each draw's mean difficulty. An item's first draw has been scored; later ones are new."""
        unused = dict(enumerate(scores[:, 0]))
        means = []
        for number, draw in enumerate(draws % len(items), start=1):
            again = items.take([i for i in draw if i not in unused])
            values = [unused.pop(i) for i in draw if i in unused]
            for chunk in self.chunks(again):
                values.extend(self.compute(chunk, number)[:, 0])
            means.append(np.mean(values))
            advance(1)
        return means

    def _new_decoder(self) -> torch.nn.Module:
        knobs, features = self.knobs, self.suspect.width
        decoder: torch.nn.Module
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(keyed_rng(self.seed).integers(2**62)))
            if self.suspect.access == "pooled":
                decoder = decoders.MlpDecoder(features, knobs.width)
            else:
                sizes = (knobs.width, knobs.depth, knobs.heads)
                decoder = decoders.TransformerDecoder(features, *sizes, knobs.decoder_sees == "all")
        return decoder.to(self._device)

    def _train_epoch(self, items: Items, epoch: int, optimiser: Any, advance: Any) -> None:
        knobs = self.knobs
        order = keyed_rng(self.seed, "epoch", epoch).permutation(len(items))
        for step, chunk in enumerate(self.chunks(items.take(order), knobs.batch)):
            done = (epoch + step * knobs.batch / len(items)) / knobs.epochs
            decay = (1 + np.cos(np.pi * done)) / 2 if knobs.schedule == "cosine" else 1.0
            optimiser.param_groups[0]["lr"] = float(knobs.learning_rate * decay)
            with torch.enable_grad():
                loss = self._difficulties(chunk, f"epoch {epoch}", fast=True).mean()
                optimiser.zero_grad()
                loss.backward()
            if not loss.isfinite():
                raise ModelError("The decoder's training diverged. Lower --set learning_rate.")
            optimiser.step()
            advance(len(chunk))

    def _difficulties(self, items: list[Item], number: object, fast: bool = False) -> torch.Tensor:
        masks = [self.masks(item, number)[0] for item in items]
        unknown = [item for item in items if item.id not in self._clean]
        queries = [Query(item.sample, mask) for item, mask in zip(items, masks, strict=True)]
        answers = self._ask(queries + [clean_query(item) for item in unknown])
        fresh = {item.id: one for item, one in zip(unknown, answers[len(items) :], strict=True)}
        clean = [fresh[item.id] if item.id in fresh else self._clean[item.id] for item in items]
        for name, answer in fresh.items():
            if answer.nbytes <= self._room:
                self._clean[name], self._room = answer.copy(), self._room - answer.nbytes
        halved = fast and has_bfloat16(self._device)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=halved):
            return decoders.difficulties(self._decoder, clean, answers[: len(items)], masks)


def _packed(states: list[dict[str, Any]]) -> np.ndarray:
    buffer = io.BytesIO()
    torch.save(states, buffer)
    return np.frombuffer(buffer.getvalue(), dtype=np.uint8)
