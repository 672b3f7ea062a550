"""How often is an innocent model accused, and a guilty one found?

    python -m benchmarks.calibration --data DIR --zoo DIR [--share 0.1]

Each model scores its items once. Every run then draws two sets from them and goes through the
looks, controls and verdict rules of `verify`. The built-in reference is fitted once, on all items,
and sets that differ are not compared again as the model gets them.
"""

from __future__ import annotations

import argparse
import io
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import trainedon
from benchmarks.scoring import PRIVATE, print_table, rows, score_all
from benchmarks.verdicts import PUBLIC
from trainedon import controls
from trainedon.audits.case import Sources
from trainedon.audits.differences import run_controls
from trainedon.audits.evidence import ROUGH, SCORE, columns
from trainedon.audits.plan import ROUGHENED
from trainedon.audits.verdict import MARGIN, judge
from trainedon.data import decode_image, read_items
from trainedon.results.verify import Controls, Rules
from trainedon.stats.looks import look_sizes, look_weights
from trainedon.stats.paper import redraw_p_value, redraws

ALPHA = 0.01
SIDE = 1000  # items in each set, unless a case says otherwise
Rng = np.random.Generator
Split = tuple[np.ndarray, np.ndarray]  # rows of the table: published, private


@dataclass(frozen=True)
class Scored:
    table: pd.DataFrame  # with the columns of the data, but for the content
    description: controls.Description
    two_sided: bool
    paired: bool = False

    def where(self, condition: Any) -> np.ndarray:
        return np.flatnonzero(np.asarray(condition))


def scored(
    model: Path | str, *frames: pd.DataFrame, access: str = "head", **options: Any
) -> Scored:
    """Score the rows of `frames`. The column `part` says which frame each came from."""
    frame = pd.concat([one.assign(part=i) for i, one in enumerate(frames)], ignore_index=True)
    group = options.pop("group", None)
    first = (pd.factorize(frame[group])[0] if group else np.arange(len(frame))) % 2 == 0
    sources = Sources(frame[first], frame[~first], group=group)
    case, table = score_all(model, sources, access=access, **options)
    pool, entries = case.pool, table["entry"].to_numpy()
    content = frame.drop(columns=["text", "image"], errors="ignore")
    facts = content.assign(id=read_items(frame, name="all").ids.astype(str)).drop_duplicates("id")
    description = controls.describe(pool.kind, pool.load, entries, pool.storage(entries))
    return Scored(table.merge(facts, on="id", how="left"), description, access != "head")


def verdicts(data: Scored, split: Split, rng: Rng, margin: float = MARGIN) -> tuple[bool, bool]:
    """Whether the model is accused by default, and with --random-split."""
    chosen = np.concatenate(split)
    published = np.arange(len(chosen)) < len(split[0])
    table = data.table.iloc[chosen].assign(set=np.where(published, "published", "private"))
    units = table["unit"].to_numpy()
    order = rng.permutation(data.table["unit"].max() + 1)[units]
    rank = pd.Series(order).groupby(published).rank(method="dense").to_numpy()
    sizes = look_sizes(int(rank[published].max()), int(rank[~published].max()), 10**6)
    if rough := columns(table, ROUGH):  # an audit roughens a few private texts, not all
        known = table[rough[0]].notna().to_numpy() & ~published & (rank <= sizes[0][1])
        table.loc[~known | (known.cumsum() > ROUGHENED), rough] = np.nan
    weights, seed = look_weights(len(sizes)), int(rng.integers(2**31))
    fine = None if data.paired else Controls(0.5, 1.0, [], 0.0, 0.0, 1.0)
    rules = Rules(
        ALPHA,
        seed,
        sizes,
        weights,
        data.two_sided,
        data.paired,
        0.03,
        margin,
        "declared",
        False,
        fine,
    )

    def accuses(rules: Rules) -> bool:
        tables = ((table[rank <= np.where(published, *size)], 0) for size in sizes)
        return judge(rules, tables).verdict == "trained-on"

    # Controls can only withhold a verdict, so most runs need none.
    if not accuses(rules):
        return False, False
    if data.paired:
        return True, True
    difficulty = table["covariate:difficulty"].to_numpy()
    labels = published, units, np.zeros(len(units), dtype=int)
    description = data.description.take(chosen)
    wording = controls.builtin_reference(description, units).word_order()
    found = run_controls(description, difficulty, wording, *labels, rng)
    rules = replace(rules, controls=found)
    return accuses(replace(rules, claim="observational")), accuses(rules)


def paper_accuses(published: np.ndarray, private: np.ndarray, rng: Rng) -> bool:
    """The K-by-N t-test of `dov4mm-fast` on the same scores; half the published set is D_t."""
    fitted, validation = np.array_split(rng.permutation(published), 2)
    size = min(512, len(validation) // 2, len(private) // 2)
    base, ours, theirs = (
        pool[redraws(len(pool), 10, size, rng)].mean(axis=1)
        for pool in (fitted, validation, rng.permutation(private))
    )
    return redraw_p_value(ours - base, theirs - base) <= ALPHA


@dataclass(frozen=True)
class Row:
    name: str
    runs: int
    data: Scored
    draw: Callable[[Rng], Split]
    repeats: np.ndarray | None = None  # scores of items that `verify` left out as copies

    def measure(self, share: float, seed: int, margin: float) -> dict[str, Any]:
        rng, runs = np.random.default_rng(seed), max(int(self.runs * share), 1)
        scores = self.data.table.filter(like=SCORE).iloc[:, 0].to_numpy()
        counts = np.zeros(3, dtype=int)
        for _ in range(runs):
            split = self.draw(rng)
            ours, theirs = (scores[side] for side in split)
            if self.repeats is not None:  # the paper counts each once, in every set that has it
                copies = rng.binomial(3, len(ours) / (len(ours) + len(theirs)), len(self.repeats))
                ours = np.r_[ours, self.repeats[copies > 0]]
                theirs = np.r_[theirs, self.repeats[copies < 3]]
            counts += [*verdicts(self.data, split, rng, margin), paper_accuses(ours, theirs, rng)]
        names = ("Default", "`--random-split`", "The paper's test")
        rates = {name: rate(int(n), runs) for name, n in zip(names, counts, strict=True)}
        return {"The sets are": self.name, "Runs": f"{runs:,}", **rates}


def rate(count: int, runs: int) -> str:
    low, high = stats.binomtest(count, runs).proportion_ci()
    return f"{count / runs:.1%} ({100 * low:.1f} to {100 * high:.1f})"


def at_random(among: np.ndarray, published: int = SIDE, private: int = SIDE) -> Any:
    return lambda rng: tuple(np.split(rng.choice(among, published + private, False), [published]))


def from_each(ours: np.ndarray, theirs: np.ndarray, size: int = SIDE // 2) -> Any:
    return lambda rng: (rng.choice(ours, size, False), rng.choice(theirs, size, False))


def tilted(weights: np.ndarray, size: int = SIDE) -> Any:
    """The private set at random; the published set from the rest, in proportion to `weights`."""

    def draw(rng: Rng) -> Split:
        private, rest = np.split(rng.permutation(len(weights)), [size])
        return rng.choice(rest, size, False, weights[rest] / weights[rest].sum()), private

    return draw


class Cases:
    def __init__(self, data: Path, zoo: Path, start: int) -> None:
        self.data, self.zoo = data, zoo
        self.passages = rows(data, "passages", start, 6000)
        self.images = rows(data, "cifar10", start, 2400)

    @cache  # noqa: B019 - there is one instance
    def unseen(self, model: str, access: str = "head") -> Scored:
        frame = self.passages if model.startswith("tiny") else self.images
        return scored(self.zoo / model, frame, access=access)

    def random(self) -> Iterator[Row]:
        text, images = self.unseen("tiny-b"), self.unseen("mae-b1k")
        everything = np.arange(len(text.table))
        yield Row("a random split", 2000, text, at_random(everything))
        yield Row("the same, 50 against 5,000", 2000, text, at_random(everything, 50, 5000))
        tokens = self.unseen("tiny-b", "tokens")
        yield Row("the same, tokens", 1000, tokens, at_random(np.arange(len(tokens.table))))
        yield Row("the same, images", 1000, images, at_random(np.arange(2000), 500, 500))

    def public(self) -> Iterator[Row]:
        """The items of `benchmarks.verdicts --parts public`, split again and again."""
        for model, frame in zip(PUBLIC, (self.passages, self.images), strict=True):
            for access in ("head", "tokens", "pooled"):
                data = scored(model, frame[:400], access=access)
                count = len(data.table)
                draw = at_random(np.arange(count), count // 2, count // 2)
                yield Row(f"a random split of 400; {model}, {access}", 500, data, draw)

    def grouped(self) -> Iterator[Row]:
        lines = pd.read_parquet(self.data / "roles.parquet")[["role", "text"]]
        lines = lines[lines.groupby("role")["text"].transform("size") >= 30]
        data = scored(self.zoo / "tiny-b", lines.groupby("role").head(8), group="role")
        units = data.table["unit"].to_numpy()

        def by_document(rng: Rng) -> Split:
            published = (rng.random(units.max() + 1) < 0.5)[units]
            return data.where(published), data.where(~published)

        yield Row("a random split of documents, `--group`", 1000, data, by_document)

    def repeated(self) -> Iterator[Row]:
        """The tenth that is repeated is the easiest, as boilerplate is."""
        frame, judged = self.passages[:2500], self.unseen("tiny-light").table
        ease = judged.set_index("id")["score:loss"][read_items(frame, name="all").ids.astype(str)]
        easy = (ease <= ease.quantile(0.1)).to_numpy()
        data = scored(self.zoo / "tiny-b", frame, frame[easy], frame[easy])
        repeats = self.unseen("tiny-b").table.set_index("id")["score:loss"][ease.index[easy]]
        count = len(data.table)
        draw = at_random(np.arange(count), count - count // 10, count // 10)
        yield Row("split 90/10 by row, 10% repeated", 1000, data, draw, repeats.to_numpy())

    def twins(self) -> Iterator[Row]:
        with tempfile.TemporaryDirectory() as folder:
            trainedon.mark(self.passages[:SIDE], out=Path(folder, "sealed"))
            _, table = score_all(self.zoo / "tiny-b", Sources(sealed=Path(folder, "sealed")))
        table = table.sort_values(["unit", "set"], ignore_index=True)
        pairs = np.arange(len(table)).reshape(-1, 2)
        data = replace(self.unseen("tiny-b"), table=table, paired=True)
        yield Row("twins", 1000, data, lambda rng: tuple(rng.permuted(pairs, axis=1).T))

    def referenced(self) -> Iterator[Row]:
        frames = rows(self.data, "passages", 0, 3000), self.passages[:3000]
        for access in ("head", "tokens"):
            data = scored(
                self.zoo / "tiny-b", *frames, access=access, reference=self.zoo / "tiny-a"
            )
            seen, unseen = (data.where(data.table["part"] == part) for part in (0, 1))
            for name, sides in (("published", (seen, unseen)), ("private", (unseen, seen))):
                label = f"random; the reference saw the {name} items; {access}"
                yield Row(label, 200, data, from_each(*sides, 250))

    def shifted(self) -> Iterator[Row]:
        text = self.unseen("tiny-b")
        by_source = text.table.groupby("source")["score:loss"].agg(["mean", "size"])
        easy, *_, hard = by_source[by_source["size"] >= 500].sort_values("mean").index
        sides = (text.where(text.table["source"] == name) for name in (easy, hard))
        yield Row("from different sources", 200, text, from_each(*sides))
        for weight in (1.25, 2):
            draw = tilted(np.where(text.table["source"] == easy, weight, 1))
            yield Row(f"mixed, one source {weight} times as likely", 200, text, draw)

        cut = self.passages[4000:].assign(
            text=lambda f: f["text"].str.split().str[:28].str.join(" ")
        )
        frames = {"tiny-b": (self.passages[:2000], cut), "mae-b1k": self._recompressed()}
        for name, model in (("length, 32 and 28 words", "tiny-b"), ("JPEG quality", "mae-b1k")):
            data = scored(self.zoo / model, *frames[model])
            means = data.table.groupby("part")["score:loss"].mean().sort_values()
            sides = (data.where(data.table["part"] == part) for part in means.index)
            yield Row(f"of different {name}", 200, data, from_each(*sides, 400))

    def _recompressed(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        def again(cell: dict[str, Any]) -> dict[str, Any]:
            decode_image(cell).save(buffer := io.BytesIO(), "JPEG", quality=60)
            return {"bytes": buffer.getvalue(), "path": None}

        return self.images[:1200], self.images[1200:].assign(image=lambda f: f["image"].map(again))

    def filtered(self) -> Iterator[Row]:
        for kind, model, sibling, access, size in (
            ("text", "tiny-b", "tiny-light", "head", SIDE),
            ("text, tokens", "tiny-b", "tiny-light", "tokens", SIDE),
            ("images", "mae-b1k", "mae-a1k", "head", SIDE // 2),
        ):
            data = self.unseen(model, access)
            losses = self.unseen(sibling).table.set_index("id")["score:loss"][data.table["id"]]
            for kept in (0.95, 0.85, 0.5):
                draw = tilted((losses <= losses.quantile(kept)).to_numpy(dtype=float), size)
                yield Row(f"filtered to the easiest {kept:.0%}; {kind}", 200, data, draw)

        few = scored(self.zoo / "tiny-b", self.passages[:400])  # a weak built-in reference
        losses = self.unseen("tiny-light").table.set_index("id")["score:loss"][few.table["id"]]
        for kept in (0.85, 0.5):
            draw = tilted((losses <= losses.quantile(kept)).to_numpy(dtype=float), 100)
            yield Row(f"filtered to the easiest {kept:.0%}; 100 texts a side", 200, few, draw)

    def guilty(self) -> Iterator[Row]:
        frames = rows(self.data, "passages", 0, 3000), self.passages[:3000]
        for model in ("tiny-a", "tiny-ab", "tiny-light"):
            data = scored(self.zoo / model, *frames)
            sides = (data.where(data.table["part"] == part) for part in (0, 1))
            yield Row(f"GUILTY: {model}, a random split", 200, data, from_each(*sides, SIDE))


def main() -> None:
    parts = (
        "random",
        "public",
        "grouped",
        "repeated",
        "twins",
        "referenced",
        "shifted",
        "filtered",
        "guilty",
    )
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--zoo", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--share", type=float, default=1.0, help="of each row's runs")
    parser.add_argument("--start", type=int, default=PRIVATE, help="the first unseen row to use")
    parser.add_argument("--margin", type=float, default=MARGIN)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    cases = Cases(args.data, args.zoo, args.start)
    for part in args.parts:
        found = getattr(cases, part)()
        print_table(row.measure(args.share, args.seed, args.margin) for row in found)


if __name__ == "__main__":
    main()
