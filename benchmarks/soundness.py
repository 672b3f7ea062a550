"""Do the checks stop broken runs and unfair sets, and spare sound audits?

    python -m benchmarks.soundness --data DIR --zoo DIR [--parts healthy ...] [--share 0.1]

Every run is a whole `verify`, on sets drawn anew from rows that no model here was trained on.
"""

from __future__ import annotations

import argparse
import copy
import io
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import trainedon
from benchmarks.scoring import PRIVATE, WORK, print_table, rows
from trainedon.data import decode_image
from trainedon.models.hub import quiet

TEXT_ZOO = ("tiny-a", "tiny-b", "tiny-ab", "tiny-light")
IMAGE_ZOO = ("mae-a1k", "mae-b1k", "mae-long1k")
PUBLIC = {  # the kind of data, and the runs at each access
    "distilbert/distilbert-base-uncased": ("text", {"head": 30, "tokens": 15, "pooled": 15}),
    "FacebookAI/roberta-base": ("text", {"head": 20, "tokens": 10}),
    "sentence-transformers/all-MiniLM-L6-v2": ("text", {"tokens": 35, "pooled": 35}),
    "facebook/dinov2-small": ("photo", {"tokens": 15, "pooled": 10}),
    "facebook/vit-mae-base": ("photo", {"head": 10, "tokens": 5}),
}
Rng = np.random.Generator
Row = dict[str, Any]


def outcome(result: trainedon.VerifyResult) -> str:
    """The verdict, or what withheld it."""
    failed = [check.name for check in result.checks if not check.passed]
    if result.verdict != "inconclusive":
        return result.verdict
    return failed[0] if failed else "harder"


def swapped(text: str, rng: Rng, count: int, shortest: int = 5) -> str:
    words = text.split()
    places = rng.permutation([i for i, w in enumerate(words) if w.islower() and w[shortest - 1 :]])
    for a, b in list(zip(places[::2], places[1::2], strict=False))[:count]:
        words[a], words[b] = words[b], words[a]
    return " ".join(words)


def moved(text: str, rng: Rng) -> str:
    words = text.split()
    words.insert(rng.integers(len(words)), words.pop(rng.integers(len(words))))
    return " ".join(words)


def reworded(text: str, rng: Rng, share: float, endings: dict[str, list[str]]) -> str:
    """Long words give way to any others that end alike, which keeps the grammar."""
    words = text.split()
    for at, word in enumerate(words):
        if word.islower() and word[4:] and rng.random() < share:
            words[at] = endings[word[-2:]][rng.integers(len(endings[word[-2:]]))]
    return " ".join(words)


def noisy(model: Any, size: float) -> Any:
    model = copy.deepcopy(model)
    for weight in model.parameters():
        weight.data += size * torch.randn_like(weight)
    return model


class Runs:
    def __init__(self, data: Path, zoo: Path, share: float, seed: int) -> None:
        self.zoo, self.share, self.rng = zoo, share, np.random.default_rng(seed)
        self.items = {
            "text": rows(data, "passages", PRIVATE + 10_000, 4000)["text"].tolist(),
            "seen": rows(data, "passages", 0, 4000)["text"].tolist(),
            "image": rows(data, "cifar10", PRIVATE + 10_000, 3000)["image"].tolist(),
            "photo": rows(data, "real/imagewoof", 0, 1500)["image"].tolist(),
        }
        torch.manual_seed(seed)

    def draw(self, kind: str, count: int) -> list[Any]:
        return [self.items[kind][i] for i in self.rng.permutation(len(self.items[kind]))[:count]]

    def halves(self, kind: str, side: int, change: Callable[[Any], Any] | None = None) -> Any:
        both = self.draw(kind, 2 * side)
        return both[:side], [*map(change or (lambda item: item), both[side:])]

    def row(self, name: str, runs: int, model: Any, sets: Callable[[], Any], **options: Any) -> Row:
        cache = WORK / "cache" if isinstance(model, str | Path) else None
        count = max(int(runs * self.share), 1)
        results = [trainedon.verify(model, *sets(), cache=cache, **options) for _ in range(count)]
        found = Counter(map(outcome, results)).most_common()
        shares = [one.health.recognised for one in results if one.health]
        return {
            "Audit": name,
            "Runs": count,
            "Outcomes": ", ".join(f"{n} {what}" for what, n in found),
            "Told from scrambled": f"{min(shares):.0%} to {max(shares):.0%}" if shares else "",
        }

    def healthy(self) -> Iterator[Row]:
        for name in TEXT_ZOO + IMAGE_ZOO:
            kind = "text" if name in TEXT_ZOO else "image"

            def sets(kind: str = kind) -> Any:
                return self.halves(kind, int(self.rng.choice([24, 64, 150])))

            for access in ("head", "tokens", "pooled"):
                yield self.row(f"{name}, {access}", 40, self.zoo / name, sets, access=access)

    def public(self) -> Iterator[Row]:
        for name, (kind, levels) in PUBLIC.items():
            for access, runs in levels.items():
                sets = lambda kind=kind: self.halves(kind, 24)  # noqa: E731
                yield self.row(f"{name}, {access}", runs, name, sets, access=access)

    def broken(self) -> Iterator[Row]:
        with quiet():
            bert = transformers.AutoModelForMaskedLM.from_pretrained(self.zoo / "tiny-b").float()
            mae = transformers.ViTMAEForPreTraining.from_pretrained(self.zoo / "mae-b1k").float()
            tokenizer = transformers.AutoTokenizer.from_pretrained(self.zoo / "tiny-b")
        tokens = sorted(tokenizer.get_vocab(), key=tokenizer.get_vocab().get)
        other = {token: i for i, token in enumerate(tokens[:5] + tokens[:4:-1])}
        pixels = str(self.zoo / "mae-b1k")
        faults = {
            "text, another tokenizer": (bert, transformers.BertTokenizer(vocab=other)),
            "text, never loaded": (noisy(type(bert)(bert.config), 0.001), tokenizer),
            "text, weights in noise": (noisy(bert, 0.1), tokenizer),
            "image, never loaded": (noisy(type(mae)(mae.config), 0.001), pixels),
            "image, weights in noise": (noisy(mae, 0.1), pixels),
        }
        for name, (model, processor) in faults.items():
            sets = lambda name=name: self.halves(name.partition(",")[0], 64)  # noqa: E731
            for access in ("head", "tokens", "pooled"):
                options = {"processor": processor, "access": access}
                yield self.row(f"{name}, {access}", 10, model, sets, **options)

    def drafts(self) -> Iterator[Row]:
        """The private texts are clumsier, and the model is innocent."""
        endings = defaultdict(list)
        for word in " ".join(self.items["text"]).split():
            if word.islower() and word[4:]:
                endings[word[-2:]].append(word)
        edits: dict[str, Callable[[str], str]] = {
            "one swap of long words": lambda text: swapped(text, self.rng, 1),
            "two swaps of long words": lambda text: swapped(text, self.rng, 2),
            "four swaps of long words": lambda text: swapped(text, self.rng, 4),
            "one word moved": lambda text: moved(text, self.rng),
            "half the long words replaced": lambda text: reworded(text, self.rng, 0.5, endings),
            "all long words replaced": lambda text: reworded(text, self.rng, 1, endings),
        }
        models = {self.zoo / "tiny-b": (10, 30, 60, 150, 500), next(iter(PUBLIC)): (3, 60, 150)}
        for model, (runs, *sides) in models.items():
            for name, edit in edits.items():
                for side in sides:
                    sets = lambda side=side, edit=edit: self.halves("text", side, edit)  # noqa: E731
                    yield self.row(f"{Path(model).name}, {name}, {side} a side", runs, model, sets)

    def stored(self) -> Iterator[Row]:
        """The private images were saved again, and the model is innocent."""
        for kind, options in (("PNG", {}), ("JPEG", {"quality": 60}), ("JPEG", {"quality": 90})):

            def again(cell: Any, kind: str = kind, options: Any = options) -> bytes:
                decode_image(cell).save(file := io.BytesIO(), kind, **options)
                return file.getvalue()

            name = f"saved as {kind} {options.get('quality', '')}"
            sets = lambda again=again: self.halves("image", 200, again)  # noqa: E731
            yield self.row(name, 10, self.zoo / "mae-b1k", sets, random_split=True)

    def guilty(self) -> Iterator[Row]:
        """The split is random, and not declared."""
        for name in ("tiny-a", "tiny-ab"):
            for side in (60, 150, 500):
                sets = lambda side=side: (self.draw("seen", side), self.draw("text", side))  # noqa: E731
                yield self.row(f"{name}, {side} a side", 20, self.zoo / name, sets)


def main() -> None:
    parts = ("healthy", "public", "broken", "drafts", "stored", "guilty")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--zoo", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--share", type=float, default=1.0, help="of each row's runs")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    runs = Runs(args.data, args.zoo, args.share, args.seed)
    for part in args.parts:
        print_table(getattr(runs, part)())


if __name__ == "__main__":
    main()
