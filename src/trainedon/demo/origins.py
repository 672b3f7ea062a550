"""The demo's origin audit: real handwritten digits, seen through simulated scanners."""

from __future__ import annotations

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

import trainedon
from trainedon.results.origins import OriginsResult

_SCANNERS, _SCANS = 120, 120
_TRAINED_ON, _QUERIED = 20, 40


def scans(rng: np.random.Generator) -> pd.DataFrame:
    """Each scanner adds its own fixed pattern to the UCI digits that ship with scikit-learn."""
    pixels, digits = load_digits(return_X_y=True)
    scanner = np.repeat(np.arange(_SCANNERS), _SCANS)
    drawn = rng.integers(len(digits), size=len(scanner))
    patterns = rng.normal(0, 0.7, (_SCANNERS, pixels.shape[1]))
    table = pd.DataFrame(np.float32(pixels[drawn] / 16 + patterns[scanner])).add_prefix("pixel")
    return table.assign(scanner=[f"scanner {n + 1:02}" for n in scanner], digit=digits[drawn])


def run(out: Path, seed: int) -> OriginsResult:
    """Train on scanners 1 to 20, and ask about 1 to 40. The others are the proxy."""
    table = scans(np.random.default_rng(seed))
    number, early = table.index // _SCANS, table.index % _SCANS < _SCANS // 2
    training = table[(number < _TRAINED_ON) & early]
    model = MLPClassifier((64,), learning_rate_init=0.01, max_iter=30, random_state=seed % 2**32)
    with warnings.catch_warnings(action="ignore"):
        model.fit(training.filter(like="pixel"), training.digit)
    result = trainedon.origins(
        model,
        query=table[(number < _QUERIED) & ~early],
        proxy=table[number >= _QUERIED],
        origin="scanner",
        label="digit",
        seed=seed,
        set={"jobs": 1},
        out=out,
    )
    truth = (
        "Real digits through simulated scanners. Scanners 01 to 20 fed the model; 21 to 40 did not."
    )
    return replace(result, notes=[*result.notes, truth])
