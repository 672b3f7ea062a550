"""The metadata that a marked image keeps: its credit and rights, and no picture of the original.

A camera or an editor stores small copies of the image among the metadata, so each kind is put
together again from the parts that are known to hold none.
"""

from __future__ import annotations

import io
import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin, TiffTags

from trainedon.protect.traces import without_pictures

_PICTURE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a")
_LONGEST_BLOB = 1024  # bytes or numbers in a tag that is not text
_IPTC, _PHOTOSHOP, _XMP, _MAKER_NOTE, _INTEROP = 33723, 34377, 700, 37500, 40965
_DIRECTORIES = (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo)
_OFFSETS = {273, 279, 324, 325, 330, 513, 514, _INTEROP}
_TEXTS = {37510, 40091, 40092, 40093, 40094, 40095}  # the user's comment; title to subject
_RATINGS = {18246, 18249}
_RIGHTS = {0x040A, 0x040B}  # Photoshop's copyright flag and address
_IPTC_RESOURCE = 0x0404
_RESOURCE = re.compile(rb"8BIM(..)(.)", re.DOTALL)
_PHOTOSHOP_HEAD = b"Photoshop 3.0\0"
_EXTENDED_XMP = b"http://ns.adobe.com/xmp/extension/\0"
_BROKEN = (
    SyntaxError, TypeError, ValueError, LookupError, AttributeError, ArithmeticError, OSError,
    struct.error,
)  # fmt: skip
_RAW_PROFILE = "Raw profile type "  # ImageMagick's way: a type, a length and hex


def is_signed(data: bytes) -> bool:
    """Whether the file has a C2PA manifest. No twin keeps it: it signs and shows the original."""
    return b"jumdc2pa" in data


def settings(stored: Any, data: bytes) -> dict[str, Any]:
    """Options of `Image.save` that write the metadata of `stored`, loaded from `data`."""
    info = stored.info
    kept = {key: _cleaned(info[key]) for key in ("xmp", "xml", "comment") if info.get(key)}
    if stored.format == "TIFF":
        return {"tiffinfo": _tiff_tags(stored, data)}
    exif = info.get("exif")
    if isinstance(stored, JpegImagePlugin.JpegImageFile):
        kept |= {"comment": None, "extra": b"".join(_jpeg_segments(stored.applist))}
    elif stored.format == "PNG":
        kept["pnginfo"], exif = _png_texts(stored.text), exif or _raw_profile(stored.text, "exif")
    elif stored.format == "HEIF":
        blocks = info.get("metadata", [])
        kept["metadata"] = [block for block in blocks if _is_plain(block["data"])]
    return kept | {"exif": _exif(exif)} if exif else kept


def with_comments(twin: bytes, original: bytes) -> bytes:
    """Pillow drops the comments in the header of a PPM file."""
    header = re.match(rb"P[1-6](?:(?:\s|#[^\r\n]*+)++\d++){3}", original)
    comments = re.findall(rb"#[^\r\n]*", header[0]) if header else []
    return twin[:2] + b"".join(b"\n" + line for line in comments) + twin[2:] if comments else twin


def _cleaned(value: Any) -> Any:
    """A packet of XMP or a comment, without the thumbnails in it."""
    if isinstance(value, list):
        return list(map(_cleaned, value))
    if isinstance(value, str):
        return without_pictures(value)
    text = without_pictures(bytes(value).decode("latin-1")).encode("latin-1")
    return b"" if _PICTURE.search(text) else text


def _is_plain(data: bytes) -> bool:
    return _cleaned(data) == data


def _exif(data: bytes) -> bytes:
    """The main directory and those on the shot and its place. The thumbnail's is left out."""
    old, new = Image.Exif(), Image.Exif()
    with suppress(*_BROKEN):
        old.load(bytes(data))
        new.update(_tags(old))
    return new.tobytes() if new else b""


def _tags(tags: Mapping[int, Any], group: int | None = None) -> dict[int, Any]:
    kept = {}
    for tag in list(tags):
        with suppress(*_BROKEN):  # cameras store values that do not fit their tag's type
            if isinstance(tags, Image.Exif) and tag in _DIRECTORIES:
                value = _tags(tags.get_ifd(tag), tag) or None
            else:
                value = _tag(tag, tags[tag])
            if value is not None:
                trial = TiffImagePlugin.ImageFileDirectory_v2(group=group)
                trial[tag] = value
                trial.tobytes()
                kept[tag] = value
    return kept


def _tag(tag: int, value: Any) -> Any:
    if tag in _OFFSETS or tag == _MAKER_NOTE:  # which holds previews
        return None
    if isinstance(value, str):  # Pillow reads any byte as Latin-1, but would write "?" for a ©
        return _cleaned(value if value.isascii() else value.encode("latin-1", "replace"))
    if tag in (_XMP, *_TEXTS) and isinstance(value, bytes):
        return _cleaned(value)
    if tag in (_IPTC, _PHOTOSHOP) and isinstance(value, bytes):
        return (_iptc if tag == _IPTC else _resources)(value) or None
    if isinstance(value, bytes | tuple) and len(value) > _LONGEST_BLOB:
        return None
    return None if isinstance(value, bytes) and not _is_plain(value) else value


def _tiff_tags(stored: Any, data: bytes) -> dict[int, Any]:
    """In a TIFF file the numbers describe how the old pixels were stored."""
    tags = stored.getexif()
    if _IPTC in (fresh := Image.open(io.BytesIO(data)).tag_v2):  # type: ignore[attr-defined]
        fresh.tagtype[_IPTC] = TiffTags.UNDEFINED  # it is often declared as 32-bit numbers
        tags[_IPTC] = fresh[_IPTC]
    if xmp := stored.info.get("xmp"):  # which has lost the orientation that loading applied
        tags[_XMP] = xmp
    wanted = {_IPTC, _PHOTOSHOP, _XMP, *_TEXTS, *_RATINGS, *_DIRECTORIES}
    return {
        tag: value
        for tag, value in _tags(tags).items()
        if tag in wanted or isinstance(tags[tag], str)
    }


def _jpeg_segments(segments: list[tuple[str, bytes]]) -> Iterator[bytes]:
    def joined(head: bytes, skip: int = 0) -> bytes:
        return b"".join(data[len(head) + skip :] for _, data in segments if data.startswith(head))

    kept = [(0xFE, _cleaned(data)) for name, data in segments if name == "COM"]
    kept += [(0xEC, data) for name, data in segments if name == "APP12" and _is_plain(data)]
    if _is_plain(joined(_EXTENDED_XMP, 40)):
        kept += [(0xE1, data) for _, data in segments if data.startswith(_EXTENDED_XMP)]
    resources = _resources(joined(_PHOTOSHOP_HEAD))
    for start in range(0, len(resources), 65_000):
        kept.append((0xED, _PHOTOSHOP_HEAD + resources[start : start + 65_000]))
    return (struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data for marker, data in kept)


def _resources(data: bytes) -> bytes:
    """Of Photoshop's resources, the IPTC record and the rights."""
    kept, at = b"", 0
    while match := _RESOURCE.match(data, at):
        code, at = int.from_bytes(match[1]), match.end() + (match[2][0] | 1) + 4
        size = int.from_bytes(data[at - 4 : at])
        value, at = data[at : at + size], at + size + size % 2
        if code == _IPTC_RESOURCE or code in _RIGHTS:
            value = _iptc(value) if code == _IPTC_RESOURCE else _cleaned(value)
            kept += struct.pack(">4sHHI", b"8BIM", code, 0, len(value)) + value
            kept += bytes(len(value) % 2)
    return kept


def _iptc(data: bytes) -> bytes:
    """The fields of the envelope and the application record, up to those of the preview."""
    kept, at = [], 0
    while len(head := data[at : at + 5]) == 5 and head[0] == 0x1C:
        size, start = int.from_bytes(head[3:]), at + 5
        if size & 0x8000:  # the length of the length
            start += size & 0x7FFF
            size = int.from_bytes(data[at + 5 : start])
        if head[1] == 1 or (head[1] == 2 and not 200 <= head[2] <= 202):
            kept.append(data[at : start + size])
        at = start + size
    return b"".join(kept)


def _png_texts(texts: Mapping[str, Any]) -> PngImagePlugin.PngInfo:
    chunks = PngImagePlugin.PngInfo()
    for key, text in texts.items():
        if (kind := key.removeprefix(_RAW_PROFILE)) != key:
            data = _raw_profile(texts, kind)
            rebuild = _resources if b"8BIM" in data[:18] else _iptc if kind == "iptc" else _cleaned
            if kind != "exif" and (data := rebuild(data.removeprefix(_PHOTOSHOP_HEAD))):
                chunks.add_text(key, f"\n{kind}\n{len(data):8}\n{data.hex()}\n")
        elif isinstance(text, PngImagePlugin.iTXt):
            chunks.add_itxt(key, _cleaned(text), text.lang or "", text.tkey or "")
        else:
            chunks.add_text(key, _cleaned(text))
    return chunks


def _raw_profile(texts: Mapping[str, Any], kind: str) -> bytes:
    with suppress(ValueError):
        return bytes.fromhex("".join(texts.get(_RAW_PROFILE + kind, "").split("\n")[3:]))
    return b""
