"""Train a model on part of a book, then ask about that part and about one it never saw.

The book is Lewis Carroll's Alice's Adventures in Wonderland (1865), in the public domain. The text
is Project Gutenberg's, as kept in the Canterbury Corpus, with one paragraph a line.
"""

from __future__ import annotations

from importlib.resources import files
from pathlib import Path

import numpy as np

import trainedon
from trainedon.demo.language import MaskedWords, word_tokenizer
from trainedon.demo.training import Schedule, seeded, train
from trainedon.folders import staged
from trainedon.models.hub import quiet
from trainedon.results.verify import VerifyResult

PART = 300  # passages in each of the two published parts; the rest of the book is private
_WORDS = 16  # in a passage
_SCHEDULE = Schedule(epochs=30, learning_rate=3e-3)


def split_book(seed: int) -> dict[str, list[str]]:
    """The book's passages, dealt at random into `seen`, `unseen` and `private`."""
    words = files(__package__).joinpath("alice.txt").read_text(encoding="utf-8").split()
    passages = [" ".join(words[i : i + _WORDS]) for i in range(0, len(words) - _WORDS, _WORDS)]
    dealt = np.random.default_rng(seed).permutation(passages).tolist()
    return {"seen": dealt[:PART], "unseen": dealt[PART : 2 * PART], "private": dealt[2 * PART :]}


def prepare(inputs: Path, seed: int) -> None:
    """Write the three parts, and a small encoder trained from nothing on `seen` alone."""
    parts = split_book(seed)
    # The vocabulary comes from the whole book, so it says nothing about the split.
    tokenizer = word_tokenizer(sorted(text for part in parts.values() for text in part), 3000)
    with quiet():
        with seeded(seed):
            # With rotary positions, so few passages are enough to learn some word order.
            model = MaskedWords("roformer", tokenizer, width=64, depth=2, embedding_size=64)
        train(model, model, model.encode(parts["seen"]), _SCHEDULE, seed=seed)
        with staged(inputs) as stage:
            model.encoder.save_pretrained(stage / "model")
            tokenizer.save_pretrained(stage / "model")
            for name, passages in parts.items():
                (stage / f"{name}.txt").write_text("\n".join(passages) + "\n", encoding="utf-8")


def audit(inputs: Path, part: str, out: Path, seed: int) -> VerifyResult:
    """Ask whether the model was trained on `part`, as its owner would."""
    return trainedon.verify(
        inputs / "model",
        published=inputs / f"{part}.txt",
        private=inputs / "private.txt",
        random_split=True,
        seed=seed,
        out=out,
    )
