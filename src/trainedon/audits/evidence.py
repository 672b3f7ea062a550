"""The evidence at one look: scores adjusted blind to the sets, then tested."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from trainedon.models.masks import keyed_rng
from trainedon.results.verify import Rules
from trainedon.stats.adjust import adjusted, unit_means
from trainedon.stats.looks import margin_of_error
from trainedon.stats.permutation import (
    Gap,
    paired_gap,
    permutation_p_value,
    sign_flip_p_value,
    two_sample_gap,
)

# Prefixes of columns.
SCORE, REFERENCE, COVARIATE, ROUGH = "score:", "reference:", "covariate:", "rough:"


@dataclass(frozen=True, eq=False)
class Evidence:
    """The test of the one score with the clearest gap, paid for as the best of all tried."""

    column: str
    values: np.ndarray  # (N,) adjusted
    gap: Gap
    p_value: float
    interval: tuple[float, float]
    level: float  # at which each score is tested
    largest: float  # the largest effect that any score's interval allows

    @property
    def smallest(self) -> float:
        """The smallest size of effect that the interval allows."""
        return max(self.interval[0], -self.interval[1], 0.0)


def columns(table: pd.DataFrame, prefix: str) -> list[str]:
    return [name for name in table.columns if name.startswith(prefix)]


def response_to_clumsiness(table: pd.DataFrame, column: str) -> float:
    """How far this score moves, as an effect, when private texts' long words are displaced."""
    raw = table[column].to_numpy(dtype=float)
    shifts = table[ROUGH + column.removeprefix(SCORE)].to_numpy(dtype=float) - raw
    values = adjusted(raw, table[columns(table, COVARIATE)].to_numpy(dtype=float))
    means, rows = unit_means(values, table["unit"].to_numpy())
    labels = (table["set"] == "published").to_numpy()[rows], table["stratum"].to_numpy()[rows]
    spread = two_sample_gap(means, *labels).spread * np.mean(values * raw)  # in the raw units
    shifts = shifts[np.isfinite(shifts)]
    return float(abs(shifts.mean()) / spread) if len(shifts) and spread > 0 else 0.0


def weigh(
    table: pd.DataFrame,
    tested: list[str],
    against: list[str],
    rules: Rules,
    level: float,
    two_sided: bool,
) -> Evidence:
    """Test the columns `tested`, each adjusted for the columns `against`, together at `level`."""
    published, units = (table["set"] == "published").to_numpy(), table["unit"].to_numpy()
    covariates, level = table[against].to_numpy(dtype=float), level / len(tested)
    residuals = [adjusted(table[name].to_numpy(dtype=float), covariates) for name in tested]
    if rules.paired:
        sign = np.where(published, -2.0, 2.0)  # a unit's mean becomes private minus published
        by_unit = [unit_means(sign * values, units)[0] for values in residuals]
        gaps = [paired_gap(differences) for differences in by_unit]
    else:
        by_unit = [unit_means(values, units)[0] for values in residuals]
        rows = np.unique(units, return_index=True)[1]
        labels = published[rows], table["stratum"].to_numpy()[rows]
        gaps = [two_sample_gap(means, *labels) for means in by_unit]

    fold = abs if two_sided else float
    best = max(range(len(gaps)), key=lambda i: fold(gaps[i].effect / (gaps[i].error or 1e-12)))
    rng = keyed_rng(rules.seed, "shuffles", len(table), tested[best], len(against))
    if rules.paired:
        p_value = sign_flip_p_value(by_unit[best], two_sided=two_sided, smallest=level, rng=rng)
    else:
        p_value = permutation_p_value(
            by_unit[best], *labels, two_sided=two_sided, smallest=level, rng=rng
        )
    margins = [margin_of_error(gap, level) for gap in gaps]
    return Evidence(
        column=tested[best],
        values=residuals[best],
        gap=gaps[best],
        p_value=min(p_value * len(tested), 1.0),
        interval=(gaps[best].effect - margins[best], gaps[best].effect + margins[best]),
        level=level,
        largest=max(fold(gap.effect) + half for gap, half in zip(gaps, margins, strict=True)),
    )
