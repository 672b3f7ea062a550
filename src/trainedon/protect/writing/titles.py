"""The lines that --skip-rows passes over, which can tell of any row."""

from __future__ import annotations

import re

from trainedon.data.tables import Table
from trainedon.protect.dealers import Dealer
from trainedon.protect.other_cells import leaves

_WORD = re.compile(r"[\u2e80-\u9fff]|[^\W_]+")


def may_publish(titles: str, table: Table, dealer: Dealer) -> bool:
    """False if they hold a word or phrase that only unpublished rows have."""
    asked = _phrases(titles)
    private: set[tuple[str, ...]] = set()
    words = {phrase[0] for phrase in asked}
    for record, (_, cells) in enumerate(table.rows(range(len(table.header)))):
        text = " ".join(map(str, leaves(list(cells))))
        if words.isdisjoint(_WORD.findall(text.casefold())):
            continue
        if dealer.is_public(record):
            asked -= _phrases(text)
        else:
            private |= asked & _phrases(text)
    return asked.isdisjoint(private) and not dealer.tells_secret(titles)


def _phrases(text: str) -> set[tuple[str, ...]]:
    """Each run of one to three words."""
    words = _WORD.findall(text.casefold())
    return {tuple(words[n : n + size]) for n in range(len(words)) for size in (1, 2, 3)}
