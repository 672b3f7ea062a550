"""Could this run have seen anything? A `no-evidence` stands only if so.

The main test is a positive control. Whatever a model was trained for, it has learnt that words and
patches belong in some order, so scrambling moves its answers in one direction for every item.
Weights that were never loaded, a wrong tokenizer and unreadable text all lose that.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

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
_PHRASE = 8  # words in a row, which two texts do not share by chance
_COMMON = 0.4  # of the texts, past which a pair of words, or a word in one place, is a template's
# The bounds of a healthy run; docs/figures.md has what healthy and broken runs reach.
_CHANCE, _MISMATCH, _UNKNOWN, _SHARED = 0.001, 0.5, 0.25, 0.5


@dataclass(frozen=True, eq=False)
class _Trial:
    item: Item
    own: np.ndarray  # the words of a text that may be scrambled


def needed(kind: str, access: str) -> float:
    """The share of items to recognise. Even random weights feel that the sky has moved."""
    return 0.85 if kind == "image" else 0.75 if access == "head" else 0.7


def measure_health(method: Method, items: Items, scores: pd.DataFrame, spare: int) -> Health:
    """`items` were tested, one a unit. `scores` has those of all tested items, indexed by id."""
    suspect, before = method.suspect, method.suspect.queries
    with progress.task("Checking that the run could see"):
        trials, shared = _trials(
            [_light(one) for chunk in method.chunks(items, 16) for one in chunk]
        )
        count = min(_SCORED_AGAIN, spare // 5 // method.passes) if len(scores) else 0
        again = items.take([trial.item.position for trial in trials[: max(count, 0)]])
        mismatch = _mismatch(method, again, scores) if count > 0 else None
        pairs = (spare - probe.QUERIES - suspect.queries + before) // 2
        recognised, p_value, tried = suspect.remember_step(
            (method.key, "health", list(items.ids), pairs),
            lambda: np.array(_recognition(suspect, trials, pairs, method.seed)),
        ).tolist()
    suspect.check()
    unknown = _unknown(suspect, [trial.item.sample for trial in trials])
    doubts = suspect.encoder.doubts([one.item.content for one in trials if one.item.content])
    if (mismatch or 0) > _MISMATCH:
        suspect.forget()
    return Health(int(tried), recognised, p_value, mismatch, unknown, shared, doubts)


def identical_twins(scores: pd.DataFrame) -> float:
    """The share of pairs whose difference never reaches the model, so that they score the same."""
    means = scores.pivot_table("score", "unit", "set")
    gaps = (means["published"] - means["private"]).abs()
    return float((gaps <= 1e-4 * scores["score"].std()).mean())


def _check(health: Health, least: float) -> Check:
    faults = _faults(health, least)
    detail = " ".join(faults) or (
        f"The model reads these items, and tells {health.recognised:.0%} of them from scrambled "
        f"copies (p = {probability(health.p_value)})."
    )
    return Check("health", not faults, health.recognised, detail)


def with_health(finding: Finding, health: Health, least: float) -> Finding:
    """What becomes of a `no-evidence`, if `least` of the items must be recognised."""
    check = _check(health, least)
    finding = replace(finding, checks=[*finding.checks, check])
    reason = f"No gap was found, but this run could have missed any. {check.detail}"
    return finding if check.passed else replace(finding, verdict="inconclusive", reason=reason)


def _faults(health: Health, least: float) -> list[str]:
    faults = list(health.doubts)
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
    if not _recognises(health.recognised, health.p_value, least):
        cure = "" if health.pairs >= _PAIRS[1] else " A higher --max-queries allows more trials."
        faults.append(
            f"The model tells {health.recognised:.0%} of the items from scrambled copies in "
            f"{health.pairs} trials (p = {probability(health.p_value)}), where guessing gives "
            f"50% and {least:.0%} is needed. Check that its weights are loaded, "
            f"that --processor is its own, and that it reads such data, past any header.{cure}"
        )
    return faults


def _recognises(share: float, p_value: float, least: float) -> bool:
    return share >= least and p_value <= _CHANCE


def _light(item: Item) -> Item:
    """Without the full-size image, or the part of the text that was cut off."""
    text = item.sample.text
    return replace(item, content=None if text is None else item.content[: len(text)])


def _trials(items: list[Item]) -> tuple[list[_Trial], float]:
    """Also the share of what cutting left that the items have in common.

    Signs and boilerplate stay in place, so that only an item's own words can show that it is read.
    """
    if items[0].content is None:
        shared = _same_pixels([item.sample for item in items])
        return [_Trial(item, np.empty(0, int)) for item in items], shared
    trials, shares = [], []
    for item, common in zip(items, _boilerplate([one.content for one in items]), strict=True):
        is_word = np.array([word.isalnum() for word in WORD.findall(item.content)])
        trials.append(_Trial(item, np.flatnonzero(is_word & ~common)))
        shares.append(common.mean() * item.sample.truncated)
    return trials, float(np.mean(shares))


def _mismatch(method: Method, items: Items, scores: pd.DataFrame) -> float:
    """No reply can go to the wrong input in a batch of one, and no cache takes part."""
    renamed = replace(items, ids=[f"{one} again" for one in items.ids])
    with method.suspect.singly():
        fresh = np.concatenate([method.compute(chunk) for chunk in method.chunks(renamed)])
    recorded = scores[~scores.index.duplicated()].loc[list(items.ids)].to_numpy()
    return float(np.sqrt(np.mean(((fresh - recorded) / scores.std().to_numpy()) ** 2)))


def _recognition(
    suspect: Suspect, items: list[_Trial], most: int, seed: int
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
            moves = (
                pd.DataFrame((scrambled - real) / scale).groupby(np.array(owners)).mean().to_numpy()
            )
            share, p_value = common_direction(moves, rng, upward=suspect.access == "head")
            if _recognises(share, p_value, needed(suspect.kind, suspect.access)):
                break
    return share, p_value, tried


def _vectors(suspect: Suspect, queries: list[Query]) -> list[np.ndarray]:
    """Each answer's mean over its positions, which for a head is one loss."""
    width = 1 if suspect.access == "head" else suspect.width
    return [one.reshape(-1, width).mean(axis=0) for one in suspect.ask(queries)]


def _pair(suspect: Suspect, trial: _Trial, rng: np.random.Generator) -> list[Query]:
    """The item and its scrambled copy. A head restores the same words or patches in both."""
    sample = trial.item.sample
    scramble = _scrambled_image if sample.text is None else _scrambled_text
    copy, source = scramble(suspect, trial, rng)
    hidden = np.zeros(len(sample.cells), dtype=bool)
    if suspect.access == "head":
        ratio = suspect.encoder.mask_ratio or MASK_RATIO[suspect.kind]
        hidden = draw_masks(sample.cells, 1, ratio, rng)[0]
    moved = np.isin(copy.cells, np.flatnonzero(np.isin(source, sample.cells[hidden])))
    return [Query(sample, hidden), Query(copy, moved)] if moved.any() == hidden.any() else []


def _scrambled_text(
    suspect: Suspect, trial: _Trial, rng: np.random.Generator
) -> tuple[Sample, np.ndarray]:
    """The copy, and where each of its words came from."""
    words = WORD.findall(trial.item.content)
    source = np.arange(len(words))
    source[trial.own] = rng.permutation(trial.own)
    moved = iter(source)
    text = WORD.sub(lambda _: words[next(moved)], trial.item.content)
    return suspect.encoder.preparer.prepare([text])[0], source


def _scrambled_image(
    suspect: Suspect, trial: _Trial, rng: np.random.Generator
) -> tuple[Sample, np.ndarray]:
    sample = trial.item.sample
    rows, columns = suspect.encoder.preparer.grid  # type: ignore[attr-defined]
    pixels, source = sample.values.copy(), rng.permutation(rows * columns)
    down, across = pixels.shape[1] // rows, pixels.shape[2] // columns
    area = pixels[:, : rows * down, : columns * across]
    tiles = area.reshape(-1, rows, down, columns, across).swapaxes(2, 3)
    shuffled = tiles.reshape(-1, rows * columns, down, across)[:, source]
    area[:] = shuffled.reshape(tiles.shape).swapaxes(2, 3).reshape(area.shape)
    return replace(sample, values=pixels), source


def _unknown(suspect: Suspect, samples: list[Sample]) -> float:
    unknown = getattr(tokenizer_of(suspect.encoder.preparer), "unk_token_id", None)
    if unknown is None:
        return 0.0
    return float(np.mean([np.mean(one.values[one.cells >= 0] == unknown) for one in samples]))


def _same_pixels(samples: list[Sample]) -> float:
    holders = Counter(digests := [hash(one.values.tobytes()) for one in samples])
    return float(np.mean([holders[digest] > 1 for digest in digests]))


def _boilerplate(texts: list[str]) -> list[np.ndarray]:
    """For each text's words, whether they are part of a header or template that others share."""
    words = [WORD.findall(text) for text in texts]
    flags = [np.zeros(len(some), dtype=bool) for some in words]
    common = max(_COMMON * len(texts), 1)
    for length, placed, most in ((1, True, common), (2, False, common), (_PHRASE, False, 1)):
        phrases = [
            [(at * placed, *some[at : at + length]) for at in range(len(some) - length + 1)]
            for some in words
        ]
        holders = Counter(phrase for some in phrases for phrase in set(some))
        for flag, some in zip(flags, phrases, strict=True):
            for at in (at for at, phrase in enumerate(some) if holders[phrase] > most):
                flag[at : at + length] = True
    return flags
