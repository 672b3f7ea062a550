"""The words that one set holds far more often than the other, for a failed control to name."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from trainedon.controls.text_features import LONGEST
from trainedon.models.text import WORD

_CLEAR = 4.5  # standard errors, which chance seldom reaches even among thousands of words
_NAMED = 5
_PUBLIC = 3  # published units that must hold a word before it is quoted


def telling_words(
    texts: Sequence[str], published: np.ndarray, units: np.ndarray, strata: np.ndarray
) -> list[str]:
    """Phrases for a report. A word that only private texts hold is located, never quoted."""
    first = np.unique(units, return_index=True)[1]  # one text a unit
    side = pd.Series(published[first], dtype=float)
    lean = (side - side.groupby(strata[first]).transform("mean")).to_numpy()
    found = pd.Series([WORD.findall(texts[row][:LONGEST].lower()) for row in first]).explode()
    held = pd.DataFrame({"word": found, "at": found.groupby(level=0).cumcount() + 1})
    held = held.reset_index(names="row").drop_duplicates(["row", "word"])
    held = held.assign(lean=lean[held["row"]], ours=side.to_numpy()[held["row"]])
    words = held.groupby("word").agg(
        lean=("lean", "sum"), ours=("ours", "sum"), both=("row", "size"), at=("at", "median")
    )
    share = words["both"] / len(first)
    words["z"] = words["lean"].abs() / np.sqrt(share * (1 - share) * (lean @ lean) + 1e-9)
    words["is_word"] = [word.isalnum() for word in words.index]
    clear = words[words["z"] > _CLEAR].sort_values(["is_word", "z"], ascending=False, kind="stable")
    return [
        (f'"{word}"' if row.ours >= _PUBLIC else f"a private word, usually word {row['at']:.0f}")
        + f" (in {row.ours / side.sum():.0%} of published texts and "
        f"{(row.both - row.ours) / (1 - side).sum():.0%} of private ones)"
        for word, row in clear[:_NAMED].iterrows()
    ]
