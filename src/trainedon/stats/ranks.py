"""Decisions on many groups at once, from the ranks of their scores. Higher means present."""

from __future__ import annotations

import numpy as np
from scipy.stats import false_discovery_control, t

_FEWEST_TO_CALIBRATE = 5
_RESAMPLES = 50
_TAILS = t(8, scale=0.75**0.5)  # of unit variance, but less swayed by an outlier than a normal
_SHOWN, _REFUTED = 2.5, 2.0  # log-likelihood ratios


def rank_p_values(scores: np.ndarray, null: np.ndarray) -> np.ndarray:
    """The share of `null` that is at least as high as each score, counting the score itself.

    Exact for a score that is exchangeable with the null scores. Ties raise it.
    """
    if np.isnan(scores).any() or np.isnan(null).any():
        raise ValueError("Scores must not be NaN, which would make p-values too small.")
    return (1 + len(null) - np.searchsorted(np.sort(null), scores)) / (1 + len(null))


def discoveries(p_values: np.ndarray, alpha: float) -> np.ndarray:
    """Which hypotheses the Benjamini-Hochberg procedure rejects."""
    return false_discovery_control(p_values) <= alpha * (1 + 1e-12)


def statuses(p_present: np.ndarray, p_missing: np.ndarray, alpha: float) -> np.ndarray:
    """`present` or `missing` where that test alone rejects, and otherwise `unsure`."""
    present, missing = discoveries(p_present, alpha), discoveries(p_missing, alpha)
    return np.select([present & ~missing, missing & ~present], ["present", "missing"], "unsure")


def auc(higher: np.ndarray, lower: np.ndarray) -> float:
    """The chance that one of `higher` beats one of `lower`; ties count half."""
    if not len(higher) or not len(lower):
        return 0.5
    ordered = np.sort(lower)
    beaten = np.searchsorted(ordered, higher) + np.searchsorted(ordered, higher, side="right")
    return float(beaten.mean() / (2 * len(lower)))


def balanced_accuracy(higher: np.ndarray, lower: np.ndarray, threshold: float) -> float:
    if not len(higher) or not len(lower):
        return 0.5
    return float(((higher > threshold).mean() + (lower <= threshold).mean()) / 2)


def transfer(
    members: np.ndarray, strangers: np.ndarray, null: np.ndarray, found: np.ndarray, dilution: float
) -> np.ndarray:
    """The scores that present groups would get on the target, from a rehearsal on other models.

    `members` and `strangers` are the rehearsal's scores, `null` those of absent groups on the
    target, and `found` those of groups proven present on it. The members' lead over the strangers
    is multiplied by `dilution`, and capped at that of `found`, which selection can only have
    inflated. The rehearsal is less noisy than the real thing, so the lacking variance is added.
    """
    lead = max(members.mean() - strangers.mean(), 0) * dilution
    if len(found) >= _FEWEST_TO_CALIBRATE:
        lead = min(lead, found.mean() - null.mean())
    variance = max(members.var() + max(null.var() - strangers.var(), 0), null.var())
    stretch = np.sqrt(variance / members.var()) if members.var() else 1.0
    return null.mean() + lead + stretch * (members - members.mean())


def supported_leads(
    scores: np.ndarray, null: np.ndarray, present: np.ndarray, trusted: np.ndarray
) -> np.ndarray:
    """The share of the lead of `present` over `null` that `scores` bear out, for each `trusted`.

    `scores` are fitted as a mixture of absent groups and present ones, by maximum likelihood.
    If none stands out, either none is present or presence does not show, and the scores cannot
    tell which. A share that is `trusted` on other grounds holds unless they refute it.
    """
    unit = max(null.std(), present.std() / 100) or 1.0
    standard = np.clip((scores - null.mean()) / unit, -100, 100)
    values, counts = np.unique(standard.round(1), return_counts=True)
    shares = np.linspace(0, 1, 41)[:, None]
    leads = shares * (present.mean() - null.mean()) / unit
    spreads = np.sqrt(1 + shares**2 * max(present.var() / unit**2 - 1, 0))
    mixes = np.r_[0, 1 / len(scores), 0.02, np.linspace(0.05, 1, 20)][:, None, None]
    fits = []
    for error in np.linspace(-3, 3, 13):  # of the null's mean, in standard errors
        centred = values - error / np.sqrt(len(null))
        ahead = _TAILS.pdf((centred - leads) / spreads) / spreads
        fit = np.log((1 - mixes) * _TAILS.pdf(centred) + mixes * ahead) @ counts
        fits.append(fit.max(0) - error**2 / 2)
    worse = np.max(fits) - np.max(fits, axis=0)
    shown = shares[worse.argmin(), 0] if worse[0] > _SHOWN else 0
    return np.maximum(shown, trusted * (np.interp(trusted, shares[:, 0], worse) <= _REFUTED))


def share_decided(
    present: np.ndarray,
    null: np.ndarray,
    count: int,
    alpha: float,
    rng: np.random.Generator,
    *,
    missing: bool = True,
) -> float:
    """The mean share of `count` groups that would get a status, if half of them were present."""
    shares = []
    for _ in range(_RESAMPLES):
        scores = np.concatenate([rng.choice(pool, max(count // 2, 1)) for pool in (present, null)])
        ranked = rng.choice(null, len(null))
        p_missing = rank_p_values(-scores, -present) if missing else np.ones(len(scores))
        shares.append(
            np.mean(statuses(rank_p_values(scores, ranked), p_missing, alpha) != "unsure")
        )
    return float(np.mean(shares))
