"""A marked photo keeps its credit, and no picture of its original."""

import base64
import io
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, IptcImagePlugin, PngImagePlugin

from tests.protect import made
from trainedon.data import decode_image
from trainedon.data.triggers import Family
from trainedon.protect import ctrl, image_twins, mark

PICTURE = made.image(0, (48, 32))
SMALL = made.encoded(made.image(0, (8, 8)), "JPEG")
RIGHTS = "© Zoë Example".encode()
XMP = b"<x:xmpmeta><dc:rights>By XMP</dc:rights><xmpGImg:image>%s</xmpGImg:image></x:xmpmeta>" % (
    base64.encodebytes(SMALL).replace(b"\n", b"&#xA;")
)


def exif():
    """With a thumbnail after the directories, and one in the maker's note."""
    tags = Image.Exif()
    tags[ExifTags.Base.Copyright] = RIGHTS
    tags[ExifTags.IFD.Exif] = {42032: "By the owner", ExifTags.Base.MakerNote: SMALL}
    tags[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSMapDatum: "By GPS"}
    return tags.tobytes() + SMALL


def field(number, value):
    return struct.pack(">BBBH", 0x1C, 2, number, len(value)) + value


def resource(code, value):
    return struct.pack(">4sHHI", b"8BIM", code, 0, len(value)) + value + bytes(len(value) % 2)


def segment(marker, value):
    return struct.pack(">BBH", 0xFF, marker, len(value) + 2) + value


IPTC = field(110, b"By IPTC") + field(202, SMALL)
RESOURCES = resource(0x040C, SMALL) + resource(0x0404, IPTC)


def versions(original):
    yield from image_twins.make(original, 1, 3.0)
    yield ctrl.with_trigger(original, Family("00" * 32, 6.25).trigger(0))


def assert_no_picture(data):
    for spelling in (SMALL, base64.b64encode(SMALL), SMALL.hex().encode()):
        assert spelling[-60:-20] not in data
    assert base64.encodebytes(SMALL).split()[-3] not in data


@pytest.mark.parametrize("kind", ["JPEG", "MPO", "PNG", "WEBP", "AVIF", "HEIF"])
def test_exif_and_xmp_stay_without_their_thumbnails(kind):
    decode_image(SMALL)  # which registers HEIF
    texts = PngImagePlugin.PngInfo()
    texts.add_itxt("XML:com.adobe.xmp", XMP)
    frames = {"save_all": True, "append_images": [PICTURE]} if kind == "MPO" else {}
    for data in versions(
        made.encoded(PICTURE, kind, exif=exif(), xmp=XMP, pnginfo=texts, **frames)
    ):
        assert all(credit in data for credit in (RIGHTS, b"By the owner", b"By GPS", b"By XMP"))
        assert getattr(Image.open(io.BytesIO(data)), "n_frames", 1) == 1
        assert_no_picture(data)


def test_a_jpeg_keeps_its_iptc_record_and_every_comment():
    extra = segment(0xED, b"Photoshop 3.0\0" + RESOURCES) + segment(0xE0, b"JFXX\0\x10" + SMALL)
    extra += segment(0xFE, b"By one") + segment(0xFE, b"By another")
    for data in versions(made.encoded(PICTURE, "JPEG", extra=extra) + SMALL):
        assert IptcImagePlugin.getiptcinfo(Image.open(io.BytesIO(data))) == {(2, 110): b"By IPTC"}
        assert data.count(b"By one") == data.count(b"By another") == 1
        assert_no_picture(data)


@pytest.mark.parametrize(
    ("compression", "nested"),
    [("raw", {ExifTags.IFD.Exif: {42032: "By the owner"}}), ("tiff_lzw", {})],
)
def test_a_tiff_keeps_its_tags_and_stays_upright(compression, nested):
    tags = {33432: RIGHTS, 315: "By hand", 700: XMP, 33723: IPTC, 34377: RESOURCES, 274: 6}
    original = made.encoded(PICTURE, "TIFF", tiffinfo=tags | nested, compression=compression)
    for data in versions(original):
        assert all(credit in data for credit in (RIGHTS, b"By hand", b"By XMP"))
        assert data.count(b"By IPTC") == 2 and (b"By the owner" in data) == bool(nested)
        assert decode_image(data).size == decode_image(original).size == (32, 48)
        assert_no_picture(data)


def test_a_png_keeps_its_texts():
    texts = PngImagePlugin.PngInfo()
    texts.add_itxt("Author", "作者", "zh")
    for kind, value in {"exif": exif(), "iptc": RESOURCES}.items():
        texts.add_text(f"Raw profile type {kind}", f"\n{kind}\n{len(value)}\n{value.hex()}\n")
    for data in versions(made.encoded(PICTURE, pnginfo=texts)):
        assert Image.open(io.BytesIO(data)).text["Author"] == "作者"
        assert RIGHTS in data and b"By IPTC".hex().encode() in data
        assert_no_picture(data)


@pytest.mark.parametrize(
    "original",
    [
        made.encoded(PICTURE, "JPEG2000", comment="By hand"),
        made.encoded(PICTURE, "PPM").replace(b"P6\n", b"P6\n# By hand\n", 1),
    ],
    ids=["jp2", "ppm"],
)
def test_other_formats_keep_their_comment(original):
    for data in versions(original):
        assert b"By hand" in data and decode_image(data).size == PICTURE.size


@settings(max_examples=100)
@given(st.lists(st.tuples(st.integers(6, 160), st.integers(0, 255)), min_size=1, max_size=4))
def test_broken_exif_data_stops_no_marking(changes):
    broken = bytearray(exif())
    for place, value in changes:
        broken[place] = value
    original = made.encoded(PICTURE, "JPEG", exif=bytes(broken))
    for data in image_twins.make(original, 1, 3.0):
        assert decode_image(data).size == decode_image(original).size
        assert_no_picture(data)


def test_a_lost_signature_is_named(tmp_path):
    manifest = segment(0xEB, b"JP\0\1\0\0\0\1\0\0\0\0jumb\0\0\0\0jumdc2pa" + SMALL)
    photos = [made.encoded(made.image(n), "JPEG", extra=manifest * (n < 3)) for n in range(20)]
    result = mark(photos, out=tmp_path / "out")
    assert "Credentials: 3. A C2PA signature no longer holds" in result.notes[0]
