"""Could this run have seen anything? A `no-evidence` stands only if so.

The main test is a positive control. Whatever a model was trained for, it has learnt that words and
patches belong in some order, so scrambling moves its answers in one direction for every item.
Weights that were never loaded, a wrong tokenizer and unreadable text all lose that.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from trainedon import progress
from trainedon.audits.verdict import Finding
from trainedon.methods.base import MASK_RATIO, Item, Items, Method
from trainedon.models import probe
from trainedon.models.encoder import Query, Sample
from trainedon.models.masks import draw_masks, keyed_rng
from trainedon.models.shown import tokenizer_of
from trainedon.models.suspect import Suspect
from trainedon.models.text import WORD
from trainedon.report.words import probability
from trainedon.results.common import Check
from trainedon.results.verify import Health
from trainedon.stats.direction import common_direction

ITEMS = 128
MOST_QUERIES = 600
_PAIRS = (32, 64, 128, 256)  # it stops at the first of these that passes
_SCORED_AGAIN = 8
_AT_ONCE = 64
_PHRASE = 8  # tokens in a row, which two texts do not share by chance
# The bounds of a healthy run; docs/figures.md has what healthy and broken runs reach.
_RECOGNISED = {"text": 0.75, "image": 0.85}  # even random weights feel that the sky has moved
_CHANCE, _MISMATCH, _UNKNOWN, _SHARED = 0.001, 0.5, 0.25, 0.5


def measure_health(method: Method, items: Items, scores: pd.DataFrame, spare: int) -> Health:
    """`items` were tested, one a unit. `scores` has those of all tested items, indexed by id."""
    suspect, before = method.suspect, method.suspect.queries
    with progress.task("Checking that the run could see"):
        prepared = [_light(item) for chunk in method.chunks(items, 16) for item in chunk]
        count = min(_SCORED_AGAIN, spare // 3 // method.passes) if len(scores) else 0
        again = items.take([item.position for item in prepared[: max(count, 0)]])
        mismatch = _mismatch(method, again, scores) if count > 0 else None
        pairs = (spare - probe.QUERIES - suspect.queries + before) // 2
        recognised, p_value, tried = suspect.remember_step(
            (method.key, "health", list(items.ids), pairs),
            lambda: np.array(_recognition(suspect, prepared, pairs, method.seed)),
        ).tolist()
    suspect.check()
    samples = [item.sample for item in prepared]
    unknown, shared = _unknown(suspect, samples), _shared(samples)
    if (mismatch or 0) > _MISMATCH:
        suspect.forget()
    return Health(
        int(tried), recognised, p_value, mismatch, unknown, shared, suspect.encoder.untrained()
    )


def identical_twins(scores: pd.DataFrame) -> float:
    """The share of pairs whose difference never reaches the model, so that they score the same."""
    means = scores.pivot_table("score", "unit", "set")
    gaps = (means["published"] - means["private"]).abs()
    return float((gaps <= 1e-4 * scores["score"].std()).mean())


def _check(health: Health, kind: str) -> Check:
    faults = _faults(health, kind)
    detail = " ".join(faults) or (
        f"The model reads these items, and tells {health.recognised:.0%} of them from scrambled "
        f"copies (p = {probability(health.p_value)})."
    )
    return Check("health", not faults, health.recognised, detail)


def with_health(finding: Finding, health: Health, kind: str) -> Finding:
    """What becomes of a `no-evidence`."""
    check = _check(health, kind)
    finding = replace(finding, checks=[*finding.checks, check])
    reason = f"No gap was found, but this run could have missed any. {check.detail}"
    return finding if check.passed else replace(finding, verdict="inconclusive", reason=reason)


def _faults(health: Health, kind: str) -> list[str]:
    faults = []
    if health.untrained:
        faults.append("The model's weights are as before any training. Load its checkpoint.")
    if (health.mismatch or 0) > _MISMATCH:
        faults.append(
            f"Items asked about one by one score {health.mismatch:.1f} standard deviations apart "
            "from their scores in a batch, so replies do not belong to their inputs. Mend the "
            "model's batching, or give --set batch_size=1."
        )
    if health.unknown > _UNKNOWN:
        faults.append(
            f"{health.unknown:.0%} of the tokens are unknown to the tokenizer. Check --processor, "
            "and that the model reads this language."
        )
    if health.shared > _SHARED:
        faults.append(
            f"Of what reaches the model, {health.shared:.0%} is shared among the items, since what "
            "tells them apart is cut off or cleaned away. Check --max-length and --processor, and "
            "remove any header that they have in common."
        )
    if not _recognises(health.recognised, health.p_value, kind):
        cure = "" if health.pairs >= _PAIRS[1] else " A higher --max-queries allows more trials."
        faults.append(
            f"The model tells {health.recognised:.0%} of the items from scrambled copies in "
            f"{health.pairs} trials (p = {probability(health.p_value)}), where guessing gives "
            f"50% and {_RECOGNISED[kind]:.0%} is needed. Check that its weights are loaded, "
            f"that --processor is its own, and that it was made for such data.{cure}"
        )
    return faults


def _recognises(share: float, p_value: float, kind: str) -> bool:
    return share >= _RECOGNISED[kind] and p_value <= _CHANCE


def _light(item: Item) -> Item:
    """Without the full-size image, or the part of the text that was cut off."""
    text = item.sample.text
    return replace(item, content=None if text is None else item.content[: len(text)])


def _mismatch(method: Method, items: Items, scores: pd.DataFrame) -> float:
    """No reply can go to the wrong input in a batch of one, and no cache takes part."""
    renamed = replace(items, ids=[f"{one} again" for one in items.ids])
    with method.suspect.singly():
        fresh = np.concatenate([method.compute(chunk) for chunk in method.chunks(renamed)])
    recorded = scores[~scores.index.duplicated()].loc[list(items.ids)].to_numpy()
    return float(np.sqrt(np.mean(((fresh - recorded) / scores.std().to_numpy()) ** 2)))


def _recognition(
    suspect: Suspect, items: list[Item], most: int, seed: int
) -> tuple[float, float, int]:
    """The share of items that are told from their scrambled copies, its p-value, and the trials."""
    rng = keyed_rng(seed, "health")
    owners: list[int] = []
    answers: list[np.ndarray] = []
    share, p_value, tried = 0.0, 1.0, 0
    for size in sorted({min(size, most) for size in _PAIRS if most > 0}):
        queries: list[Query] = []
        for number in range(tried, size):
            pair = _pair(suspect, items[number % len(items)], rng)
            queries += pair
            owners += [number % len(items)] * bool(pair)
        for start in range(0, len(queries), _AT_ONCE):
            answers += _vectors(suspect, queries[start : start + _AT_ONCE])
        tried = size
        if owners:
            real, scrambled = np.stack(answers[::2]), np.stack(answers[1::2])
            variance = real.var(axis=0, dtype=float)
            scale = np.sqrt(variance + 0.1 * np.median(variance) + 1e-12)
            moves = pd.DataFrame((scrambled - real) / scale).groupby(owners).mean().to_numpy()
            share, p_value = common_direction(moves, rng, upward=suspect.access == "head")
            if _recognises(share, p_value, suspect.kind):
                break
    return share, p_value, tried


def _vectors(suspect: Suspect, queries: list[Query]) -> list[np.ndarray]:
    """Each answer's mean over its positions, which for a head is one loss."""
    width = 1 if suspect.access == "head" else suspect.width
    return [one.reshape(-1, width).mean(axis=0) for one in suspect.ask(queries)]


def _pair(suspect: Suspect, item: Item, rng: np.random.Generator) -> list[Query]:
    """The item and its scrambled copy. A head restores the same words or patches in both."""
    sample = item.sample
    scramble = _scrambled_image if item.content is None else _scrambled_text
    copy, source = scramble(suspect, item, rng)
    hidden = np.zeros(len(sample.cells), dtype=bool)
    if suspect.access == "head":
        ratio = suspect.encoder.mask_ratio or MASK_RATIO[suspect.kind]
        hidden = draw_masks(sample.cells, 1, ratio, rng)[0]
    moved = np.isin(copy.cells, np.flatnonzero(np.isin(source, sample.cells[hidden])))
    return [Query(sample, hidden), Query(copy, moved)] if moved.any() == hidden.any() else []


def _scrambled_text(
    suspect: Suspect, item: Item, rng: np.random.Generator
) -> tuple[Sample, np.ndarray]:
    """The copy, and where each of its words came from. Signs stay, so that only words can tell."""
    words = WORD.findall(item.content)
    source, places = np.arange(len(words)), np.flatnonzero([word.isalnum() for word in words])
    source[places] = rng.permutation(places)
    moved = iter(source)
    text = WORD.sub(lambda _: words[next(moved)], item.content)
    return suspect.encoder.preparer.prepare([text])[0], source


def _scrambled_image(
    suspect: Suspect, item: Item, rng: np.random.Generator
) -> tuple[Sample, np.ndarray]:
    rows, columns = suspect.encoder.preparer.grid  # type: ignore[attr-defined]
    pixels, source = item.sample.values.copy(), rng.permutation(rows * columns)
    down, across = pixels.shape[1] // rows, pixels.shape[2] // columns
    area = pixels[:, : rows * down, : columns * across]
    tiles = area.reshape(-1, rows, down, columns, across).swapaxes(2, 3)
    shuffled = tiles.reshape(-1, rows * columns, down, across)[:, source]
    area[:] = shuffled.reshape(tiles.shape).swapaxes(2, 3).reshape(area.shape)
    return replace(item.sample, values=pixels), source


def _unknown(suspect: Suspect, samples: list[Sample]) -> float:
    unknown = getattr(tokenizer_of(suspect.encoder.preparer), "unk_token_id", None)
    if unknown is None:
        return 0.0
    return float(np.mean([np.mean(one.values[one.cells >= 0] == unknown) for one in samples]))


def _shared(samples: list[Sample]) -> float:
    """The mean share of an item that other items hold too, counted where a part was cut off."""

    def phrases(sample: Sample) -> set[int]:
        values = sample.values
        if values.ndim > 1:
            return {hash(values.tobytes())}
        starts = range(max(len(values) - _PHRASE, 0) + 1)
        return {hash(values[start : start + _PHRASE].tobytes()) for start in starts}

    held = list(map(phrases, samples))
    holders = Counter(phrase for some in held for phrase in some)
    shares = [
        np.mean([holders[phrase] > 1 for phrase in some]) * (one.truncated or one.text is None)
        for one, some in zip(samples, held, strict=True)
    ]
    return float(np.mean(shares))
