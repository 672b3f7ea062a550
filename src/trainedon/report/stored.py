"""Does a stored report.html show the result beside it?"""

from __future__ import annotations

import re
from importlib.metadata import version
from pathlib import Path

import numpy as np
from markupsafe import escape

from trainedon.folders import PathLike
from trainedon.report.findings import HEADLINES
from trainedon.report.words import printable, probability
from trainedon.results.files import REPORT
from trainedon.results.verify import WORDING, VerifyResult

_CHART = re.compile(r"(<svg .*?</svg>)", re.DOTALL)
_TAG = re.compile(r"</?([^\s/>]+)")
_LABEL = re.compile(r">([^<>]*[^\W\d][^<>]*)<")  # text with a letter; ticks may differ
_SHAPES = {"g", "path", "text", "tspan", "use", "defs", "clipPath", "rect"}
_ID = re.compile(r"\b[a-z][0-9a-f]{10}\b")  # a hash of unrounded coordinates
_NUMBER = re.compile(r"(-?\d+\.\d{3,})")  # a coordinate; no label has so many digits but a p-value


def report_changes(folder: PathLike, result: VerifyResult, unchecked: list[str]) -> list[str]:
    """What differs. What cannot be compared is added to `unchecked`."""
    path = Path(folder, REPORT)
    if not path.is_file():
        unchecked.append(f"{REPORT}, which is not in the folder.")
        return []
    stored = path.read_text(encoding="utf-8")
    if result.wording != WORDING:
        unchecked.append(
            f"{REPORT} but for its verdict, reason and p-value. It is in another release's words, "
            "so rely on this output and not on that page."
        )
        return [] if _states(stored, result) else [REPORT]
    from trainedon.report.verify import render  # matplotlib is slow to import

    ours, theirs = (_CHART.split(page) for page in (render(result), stored))
    if ours[::2] != theirs[::2]:
        return [f"the text of {REPORT}"]
    if all(map(_same_chart, ours[1::2], theirs[1::2])):
        return []
    if result.versions.get("matplotlib") == version("matplotlib") or not all(
        map(_stays_in_frame, ours[1::2], theirs[1::2])
    ):
        return [f"the charts of {REPORT}"]
    unchecked.append(f"The charts of {REPORT}, which differ: it names another matplotlib.")
    return []


def _states(page: str, result: VerifyResult) -> bool:
    facts = (escape(printable(result.reason)), f"<b>{probability(result.p_value)}</b>")
    shown = [verdict for verdict, headline in HEADLINES.items() if headline in page]
    return shown == [result.verdict] and all(fact in page for fact in facts)


def _stays_in_frame(ours: str, theirs: str) -> bool:
    """Whether it has our size and style sheet, our labels, and otherwise shapes alone."""
    frame = ours[: ours.index("</style>") + len("</style>")]
    drawing = theirs.removeprefix(frame).removesuffix("</svg>")
    labels = [sorted(_LABEL.findall(chart)) for chart in (ours, theirs)]
    return set(_TAG.findall(drawing)) <= _SHAPES and labels[0] == labels[1]


def _same_chart(*charts: str) -> bool:
    ours, theirs = (_NUMBER.split(_ID.sub("", chart)) for chart in charts)
    return ours[::2] == theirs[::2] and np.allclose(
        np.array(ours[1::2], dtype=float), np.array(theirs[1::2], dtype=float), 1e-3, 1e-5
    )
