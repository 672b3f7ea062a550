"""Strings that stand for an item and are not one: URLs, paths and encoded bytes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from trainedon.errors import InputError

_LONGEST = 2000  # characters that are looked at
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u2e80-\ud7af\uff00-\uffef"  # scripts without spaces
_STOPS = "\u3001\u3002\uff01\uff0c\uff1a\uff1f"
# In such a script a sentence can follow a URL directly, so its words count only after a sign.
_URL = (
    r"(?:[a-z][a-z0-9+.-]*://|//\w|www\.|(?:mailto|urn|doi|magnet):"
    r"|(?:[a-z0-9_.+-]+@)?(?:[a-z0-9-]+\.)++[a-z]{2,}(?=[/:?]))"
    rf"(?:[^\s{_UNSPACED}]|(?<=[/=#_(-])(?:(?![{_STOPS}])[{_UNSPACED}])++)++"
)
_URLS = re.compile(rf"(?:[\s<\[(\"',;|]*+(?:!?\[[^\]]*\]\()?{_URL})++[\s\])]*", re.IGNORECASE)
_ENCODED = re.compile(
    r"data:[\w/+.-]*[;,].*"
    r"|.{0,20}?b['\"](?=.*(?:\\x[0-9a-f]{2}.{0,8}){4}).*"  # bytes, as Python prints them
    r"|(?:b?['\"])?(?=\S*[\d=])(?=\S*[A-Z]|[a-z2-7]+=*$)[\w+/-]{20,}+(?:\r?\n[\w+/-]++)*+\s?=*['\"]?"
    r"|(?:(?:0x|\\x|%)?[0-9A-Fa-f]{2}[\s:,-]*+){12,}+[0-9A-Fa-f]?"
    r"|(?:[\s\[\](),;]*+-?\d[\d.e+-]*+){32,}+[\s\[\](),;-]*",  # pixels, or token ids
    re.ASCII | re.DOTALL,
)
_SUFFIX = re.compile(r"[^\s.]\.(?:[a-z][a-z0-9]{0,7}|[A-Z][A-Z0-9]{1,4}|7z|3gp)\Z")
_ROOTED = re.compile(r"(?:[A-Za-z]:[\\/]|\\\\[\w.$-]+\\|(?:~|\.\.?)[\\/]|/[\w.-]+/[^/]+/)")
_SLASHED = re.compile(r"[\w.~%+-]*(?:[\\/][\w.~%+-]*)+", re.ASCII)
_NESTED = re.compile(r"[^\W\d][\w-]*(?:[\\/][\w -]+){2,}", re.ASCII)
_DOMAIN = re.compile(r"\.(?:com|org|net|edu|gov|info|biz|app|dev|(?!md|gz|py)[a-z]{2})\Z", re.I)
_MOST_WORDS = 16  # in a file's name
_CURES = {
    "URLs": "URLs are never fetched: download the files, and pass their folder or their paths.",
    "paths that lead to no file": "Paths start from the table's folder, and must name images or "
    "text files. Mend them, or pass the texts themselves.",
    "base64, hex or other encoded data": "Decode it, and pass the texts or the image files.",
}
_ADDRESSES, _PATHS, _BYTES = _CURES


def require_content(texts: Iterable[str], source: str) -> None:
    """Stop if half of these strings are stand-ins, which a model would score as texts."""
    found = Counter(map(_stands_for, texts))
    if found and found.pop("", 0) <= found.total():
        what = found.most_common(1)[0][0]
        raise InputError(
            f"{source} holds {what}, not the items themselves. {_CURES[what]} If another column "
            "holds the items, name it with --column."
        )


def is_encoded(text: str) -> bool:
    return _stands_for(text) == _BYTES


def _stands_for(text: str) -> str:
    """A key of `_CURES`, or "" for a text."""
    text = text[:_LONGEST].strip()
    if _URLS.fullmatch(text):
        return _ADDRESSES
    # Base64 has slashes too, but far between.
    encoded = _ENCODED.fullmatch(text) and not (text.count("/") * 12 > len(text) < 200)
    if encoded:
        return _BYTES
    if is_path(text):
        return _ADDRESSES if "://" in text else _PATHS
    return ""


def is_path(text: str) -> bool:
    """Whether a string reads as a file's path. A sentence that ends in one does not."""
    text = text.strip().strip("\"'")
    parts = re.split(r"[\\/]", text)
    if re.search(rf"[\n{_STOPS}]|\s\S*://|\s(?:www\.|[\\/]\w)", text):
        return False
    if any(len(part.split()) > _MOST_WORDS for part in parts):
        return False
    if _ROOTED.match(text) or _SLASHED.fullmatch(text) or _NESTED.fullmatch(text):
        return True
    if not _SUFFIX.search(text):
        return False
    if len(parts) > 1:
        return len(parts[0].split()) <= 3 or " " in parts[-1] or "\\" in text
    return (text.isascii() and " " not in text) or not _DOMAIN.search(text)
