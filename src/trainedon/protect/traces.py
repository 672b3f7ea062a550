"""Signs of a set's items in something else: another cell, another file, or metadata."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from trainedon.data import ItemSet, decode_image
from trainedon.data.cells import Unusable, short_hash
from trainedon.data.similar_texts import LONGEST, Quotes, phrase_counts

# Base64 or hex, perhaps on several lines. The smallest picture takes more than this.
_RUN = re.compile(r"(?:[A-Za-z0-9+/]|\\/){48,}+(?:(?:&#x?\w+;|\\[rn]|[\r\n] *)++[\w+/]++)*+={0,2}")
_SHORTEST_PICTURE = 200  # characters
_SHORTEST_FILE = 64  # bytes; an id or a hash is no longer
_BINARY = re.compile(r"[\x00-\x08\x0e-\x19]|\A%PDF")
_ESCAPE = re.compile(r"\\(?:u(?![dD][89a-fA-F])([0-9a-fA-F]{4})|[nrt])|</?[a-zA-Z][^<>]{0,200}>")
_FILE_NAME = re.compile(r"[^\s/\\\"',;:<>()\[\]|=]+")
_MASK_COLOURS = 32
_FEW_WORDS = 8

Content = str | bytes


class Traces:
    """Answers with records: a source's rows or files, numbered from 0."""

    def __init__(self, items: ItemSet, codec: str) -> None:
        self._items, self._codec = items, codec
        self._records = items.layout.records

    def held_in(self, contents: Sequence[Content]) -> Iterator[tuple[int, int]]:
        """Pairs of a position and an item whose text is repeated there, or whose file that is."""
        if self._items.kind == "image":
            for place, content in enumerate(contents):
                if isinstance(content, bytes) and (key := short_hash(content)) in self._by_hash:
                    yield place, self._by_hash[key]
            return
        places, texts, size = [], [], 0
        for place, content in enumerate(contents):
            text = _unescaped(self._text(content))
            for start in range(0, len(text), LONGEST // 2):
                places.append(place)
                texts.append(text[start : start + LONGEST].encode(errors="replace").decode())
                if (size := size + len(texts[-1])) > LONGEST // 4:
                    yield from self._quoted(places, texts)
                    places, texts, size = [], [], 0
        if texts:
            yield from self._quoted(places, texts)

    def named_in(self, content: Content) -> set[int]:
        """The items whose file names it mentions."""
        words = _FILE_NAME.findall(self._text(content)) if self._by_name else []
        return {self._by_name[word] for word in words if word in self._by_name}

    def may_hide_original(self, content: Content) -> bool:
        """True for what `held_in` cannot see into: a picture among images, or an unknown format."""
        of_images = self._items.kind == "image"
        if isinstance(content, bytes):
            try:
                return not is_mask(content) and of_images
            except Unusable:
                if len(content) > _SHORTEST_FILE and _BINARY.search(self._text(content)):
                    return True
        return of_images and (text := self._text(content)) != without_pictures(text)

    @cached_property
    def short(self) -> set[int]:
        """The texts of so few words that another can hold one by chance."""
        if self._items.kind == "image":
            return set()
        return set(self._records[phrase_counts(self._items.sketches) < _FEW_WORDS].tolist())

    def _text(self, content: Content) -> str:
        return content if isinstance(content, str) else content.decode(self._codec, "replace")

    def _quoted(self, places: list[int], texts: list[str]) -> Iterator[tuple[int, int]]:
        at, rows = self._quotes.find(texts)
        return zip((places[n] for n in at), self._records[rows].tolist(), strict=True)

    @cached_property
    def _quotes(self) -> Quotes:
        return Quotes(self._items.sketches)

    @cached_property
    def _by_hash(self) -> dict[int, int]:
        return dict(zip(self._items.stored_hashes.tolist(), self._records.tolist(), strict=True))

    @cached_property
    def _by_name(self) -> dict[str, int]:
        """A name that several files have points to none of them."""
        records: dict[str, int] = {}
        for record, path in enumerate(self._items.layout.files):
            name = path.rpartition("/")[2]
            records[name] = -1 if name in records else record
        return {name: record for name, record in records.items() if record >= 0}


def is_mask(data: bytes) -> bool:
    """Whether an image has too few shades to be a picture. Raises Unusable if it is no image."""
    return decode_image(data).getcolors(_MASK_COLOURS) is not None


def without_pictures(text: str) -> str:
    """The text without any file that is spelt out in it."""
    return _RUN.sub(lambda run: run[0] if len(run[0]) < _SHORTEST_PICTURE else "", text)


def _unescaped(text: str) -> str:
    """What JSON or HTML says."""
    return html.unescape(_ESCAPE.sub(lambda code: chr(int(code[1] or "20", 16)), text))
