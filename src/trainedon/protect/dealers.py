"""What each set gets of each item. Every draw comes from the operating system's secret source."""

from __future__ import annotations

import hashlib
import math
import secrets
import statistics
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from trainedon.data import ItemSet
from trainedon.errors import InputError
from trainedon.protect import credits, image_twins, text_twins
from trainedon.protect.seal import SIDES
from trainedon.protect.sealed import Scheme
from trainedon.protect.traces import Content, Traces, is_mask
from trainedon.protect.units import FEWEST_UNITS, Units

_PSNR_SAMPLE = 500

# A text or an image file's bytes, for the published and the private set; None: it gets nothing.
Dealt = tuple[Any, Any]


class Dealer(ABC):
    """Records are a source's rows or files, usable or not, numbered from 0."""

    scheme: Scheme

    def __init__(self, items: ItemSet, units: Units, traces: Traces) -> None:
        self._items, self._all, self._traces = items, units, traces
        self._units = dict(zip(units.tested, units.of[units.tested].tolist(), strict=True))
        self._untested = Counter[str]()

    def deal(self, record: int, value: Any) -> Dealt:
        """Hands back `value` itself for a set that gets it unchanged."""
        if record in self._units:
            return self._deal(record, value)
        dealt: Dealt
        if not self.is_public(record):
            fate, dealt = "kept private", (None, value)
        elif isinstance(value, str | bytes) and not value.strip():
            fate, dealt = "published without content", (value, None)
        else:  # nothing shows that it is not a damaged copy of something private
            fate, dealt = "left out of both sets", (None, None)
        self._untested[fate] += record not in self._all.barred
        return dealt

    @abstractmethod
    def _deal(self, record: int, value: Any) -> Dealt:
        """For an item that takes part in the draw."""

    @abstractmethod
    def deal_file(self, owners: Sequence[int], fetch: Callable[[], bytes]) -> Dealt:
        """For a file that is no item, and belongs to these records."""

    @abstractmethod
    def is_public(self, record: int) -> bool:
        """Whether the record belongs to what is published."""

    @abstractmethod
    def tells_secret(self, content: Content) -> bool:
        """Whether publishing it could give away an item that only the owner should have."""

    @abstractmethod
    def _tested(self) -> Mapping[int, int]:
        """The unit of each record that an audit will test, once all are dealt."""

    def split(self, keys: tuple[dict[int, Any], ...]) -> dict[str, dict[str, list[Any]]]:
        """For the seal: each set's tested items, by their `keys` in that set, and their units."""
        tested = self._tested()
        return {
            side: {
                "items": [key[record] for record in tested if record in key],
                "units": [unit for record, unit in tested.items() if record in key],
            }
            for side, key in zip(SIDES, keys, strict=True)
        }

    @property
    def psnr(self) -> float | None:
        return None

    def notes(self) -> list[str]:
        if not self._items.skipped:
            return []
        first = self._items.skipped[0]
        fates = "".join(f" Of them, {n:,} were {fate}." for fate, n in self._untested.items() if n)
        return [
            f"Items that cannot be tested: {len(self._items.skipped):,}, such as {first.where} "
            f"({first.reason}).{fates}"
        ]


class HoldOut(Dealer):
    scheme = "holdout"

    def __init__(self, items: ItemSet, units: Units, traces: Traces, fraction: float) -> None:
        super().__init__(items, units, traces)
        n = units.count
        if n < 2 * FEWEST_UNITS:
            raise _too_few(items, n, 2 * FEWEST_UNITS)
        held = round(fraction * n)
        if not FEWEST_UNITS <= held <= n - FEWEST_UNITS:
            least = math.ceil(1000 * FEWEST_UNITS / n) / 1000
            raise InputError(
                f"--fraction {fraction} holds back {held:,} of the {n:,} independent units in "
                f"{items.source}, and an audit needs {FEWEST_UNITS} in each set. Give a fraction "
                f"from {least:g} to {1 - least:g}, or publish every item with `trainedon mark`."
            )
        self._held = set(secrets.SystemRandom().sample(range(n), held))

    def _deal(self, record: int, value: Any) -> Dealt:
        return (value, None) if self.is_public(record) else (None, value)

    def deal_file(self, owners: Sequence[int], fetch: Callable[[], bytes]) -> Dealt:
        if not owners:
            return None, None
        data = fetch()
        if not all(map(self.is_public, owners)):
            return None, data
        return None if self.tells_secret(data) else data, None

    def is_public(self, record: int) -> bool:
        unit = self._all.of[record]
        return bool(unit >= 0) and unit not in self._held and record not in self._all.barred

    def tells_secret(self, content: Content) -> bool:
        held = (record for _, record in self._traces.held_in([content]))
        return not all(map(self.is_public, {*held, *self._traces.named_in(content)}))

    def _tested(self) -> Mapping[int, int]:
        return self._units


class Marker(Dealer):
    """Publishes changed items, and keeps their originals secret."""

    def __init__(self, items: ItemSet, units: Units, traces: Traces) -> None:
        super().__init__(items, units, traces)
        self._marked: dict[int, int] = {}  # record: unit
        self._psnrs: list[float] = []
        self._signed = 0

    def _note_marked(self, record: int, unit: int, original: Any) -> None:
        self._marked[record] = unit
        self._signed += isinstance(original, bytes) and credits.is_signed(original)

    def deal_file(self, owners: Sequence[int], fetch: Callable[[], bytes]) -> Dealt:
        data = fetch()
        return None if self.tells_secret(data) else data, None

    def is_public(self, record: int) -> bool:
        return record not in self._all.barred

    def tells_secret(self, content: Content) -> bool:
        return any(self._traces.held_in([content])) or self._traces.may_hide_original(content)

    @property
    def psnr(self) -> float | None:
        return statistics.median(self._psnrs) if self._psnrs else None

    def notes(self) -> list[str]:
        signed = (
            f"Images that lost their Content Credentials: {self._signed:,}. A C2PA signature no "
            "longer holds once the pixels change. Sign copies of the published files again."
        )
        return super().notes() + [signed] * (self._signed > 0)


class Twins(Marker):
    scheme = "twins"

    def __init__(
        self, items: ItemSet, units: Units, traces: Traces, strength: float, codec: str
    ) -> None:
        super().__init__(items, units, traces)
        if units.count < FEWEST_UNITS:
            raise _too_few(items, units.count, FEWEST_UNITS)
        self._strength = strength
        self._look_alikes = text_twins.look_alikes(codec)
        self._ids = dict(zip(items.layout.records.tolist(), items.ids, strict=True))
        self._secret = secrets.token_bytes(32)
        self._coins: dict[int, int] = {}
        self._may_have_twin: dict[int, bool] = {}  # by kin
        self._withheld = 0

    def _deal(self, record: int, value: Any) -> Dealt:
        if (twins := self._make(record, value)) is None:
            if self._is_version_of_marked(record, value):
                self._withheld += 1
                return None, value
            return value, None
        self._note_marked(record, unit := self._units[record], value)
        coin = self._coins.setdefault(unit, secrets.randbits(1))  # only now that both are made
        if isinstance(value, bytes) and record % (len(self._units) // _PSNR_SAMPLE + 1) == 0:
            self._psnrs.append(image_twins.psnr(value, twins[coin]))
        return twins[coin], twins[1 - coin]

    def _is_version_of_marked(self, record: int, value: Any) -> bool:
        """Whether an item that can have no twin may show the original of one that has."""
        kin = self._all.kin[record]
        if kin not in self._may_have_twin:
            rows = self._rows_by_kin[kin]
            if isinstance(value, str):
                texts = map(str, self._items.load(rows.tolist()))
                found = any(text_twins.make(text, 0, self._look_alikes) for text in texts)
            else:
                found = len(set(self._items.stored_hashes[rows])) > 1
            self._may_have_twin[kin] = found
        return self._may_have_twin[kin] and (isinstance(value, str) or not is_mask(value))

    @cached_property
    def _rows_by_kin(self) -> dict[int, np.ndarray]:
        kin = pd.Series(self._all.kin[self._items.layout.records])
        return kin.groupby(kin).indices

    def _make(self, record: int, value: Any) -> Dealt | None:
        # Seeded by content, so that copies of an item never publish both of its twins.
        seed = int.from_bytes(hashlib.sha256(self._secret + self._ids[record]).digest())
        if isinstance(value, str):
            return text_twins.make(value, seed, self._look_alikes)
        return image_twins.make(value, seed, self._strength)

    def _tested(self) -> Mapping[int, int]:
        if len(self._coins) < FEWEST_UNITS:
            raise InputError(
                f"Only {len(self._coins)} independent units of {self._items.source} can have "
                f"twins, and an audit needs {FEWEST_UNITS}. {self._needs()} Use `trainedon "
                "holdout`, which changes no item."
            )
        return self._marked

    def notes(self) -> list[str]:
        unmarked = len(self._units) - len(self._marked) - self._withheld
        counts = {
            "published as they are, without a twin": unmarked,
            "kept private, as copies of marked items that can have no twin": self._withheld,
        }
        own = [f"Items {fate}: {n:,}. {self._needs()}" for fate, n in counts.items() if n]
        return own + super().notes()

    def _needs(self) -> str:
        return text_twins.NEEDS if self._items.kind == "text" else image_twins.NEEDS


def _too_few(items: ItemSet, found: int, needed: int) -> InputError:
    return InputError(
        f"{items.source} has {len(items):,} usable items in {found} independent units, and an "
        f"audit needs {needed}. One unit is a group, or an item with its copies, with files of "
        "like name such as its mask, and with whatever quotes it, in any column. Add data"
        + ("." if items.groups is None else ", or choose a --group with more, smaller groups.")
    )
