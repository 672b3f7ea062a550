"""Data that must not be audited, and messages that must not repeat it."""

import base64
import gzip
import io
import random
import tarfile
import uuid
import warnings
import zipfile

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.samples import contents, prose, read, write
from trainedon.errors import InputError

NOISE = [random.Random(seed).randbytes(150 + seed) for seed in range(8)]
FILES = [(f"{n}.txt", text.encode()) for n, text in enumerate(prose(4))]


def forms(*patterns):
    return [[pattern.replace("#", str(n)) for n in range(8)] for pattern in patterns]


URLS = forms(
    "https://example.org/a-long-story-#?page=2",
    "www.example.org/#",
    "example.org/story/#",
    "s3://bucket/My Files/story #.pdf",
    "['http://example.org/#', 'http://example.org/b']",
    "https://zh.example.org/wiki/北京_#",
    "<ftp://example.org/#>",
)
PATHS = forms(
    "archive/2021/story-#.pdf",
    "archive/the-story-#",
    "archive/2021/the story #",
    "Scans of the old archive/a story #.djvu",
    "story_#.docx",
    "Annual report # (final).pdf",
    "My Documents/a story, part #.xyz",
    "C:\\Users\\Jo Smith\\notes #",
    "\\\\server\\share\\a story #.odt",
    "/data/all stories/story #",
    "資料/報告書#.pdf",
)
ENCODED = [
    [spell(data) for data in NOISE]
    for spell in (
        lambda data: base64.b64encode(data).decode(),
        lambda data: base64.urlsafe_b64encode(data).decode(),
        lambda data: base64.encodebytes(data).decode(),
        lambda data: base64.b32encode(data).decode(),
        lambda data: "data:image/png;base64," + base64.b64encode(data).decode(),
        lambda data: data.hex(),
        lambda data: data.hex(" "),
        lambda data: str(uuid.UUID(bytes=data[:16])),
        lambda data: str({"bytes": data, "path": None}),
        lambda data: str(list(data)),
    )
]
PROSE = forms(
    "Read part # at https://example.org/a.html",
    "https://example.org/# has the whole story",
    "https://example.org/a is older than # and https://example.org/b.html",
    "He said that chapter # was in drafts/old.pdf",
    "Find story # on example.com",
    "12/03/202# The patient came in",
    "Either/or is a choice, number #.",
    "/r/books is where I found no. #",
    "今天下雨#号火车晚点了",
    "https://example.org/a这是第#个很好的网站",
    "詳しくはhttps://example.org/#を見てください。",
    "彼/彼女は#時に来る",
    "วันนี้ฝนตก#รถไฟมาสาย",
    "MKTAYIAKQRQISFVKSHFSRQLEERLGLIEVQ",
    "CC(=O)OC#=CC=CC=C#C(=O)O/C=C/C",
)


@pytest.mark.parametrize(
    ("texts", "cause"),
    [(texts, "URLs are never fetched") for texts in URLS]
    + [(texts, "lead to no file") for texts in PATHS]
    + [(texts, "Decode it") for texts in ENCODED],
)
def test_stand_ins_are_refused_from_any_source(tmp_path, texts, cause):
    cells = ["A few rows are real text.", *texts]
    pd.DataFrame({"text": cells}).to_csv(tmp_path / "a.csv")
    write(tmp_path, {"a.txt": "\n".join(cells)})
    for source in (cells, tmp_path / "a.csv", tmp_path / "a.txt"):
        with pytest.raises(InputError, match=cause) as caught:
            read(source)
        assert texts[0][:12] not in str(caught.value)


@pytest.mark.parametrize("texts", PROSE)
def test_text_that_only_resembles_a_stand_in_is_read(texts):
    assert contents(read(texts)) == texts


@given(st.lists(st.from_regex(r"[a-z]{1,9}", fullmatch=True), min_size=4), st.data())
def test_a_sentence_may_hold_a_url_anywhere(words, data):
    url = data.draw(st.sampled_from(URLS))[0]
    words.insert(data.draw(st.integers(0, len(words))), url)
    assert len(read([" ".join(words) + " indeed."])) == 1


def packed(suffix, files):
    file = io.BytesIO()
    if suffix == "zip":
        with zipfile.ZipFile(file, "w") as archive, warnings.catch_warnings(action="ignore"):
            for name, data in files:
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
        return file.getvalue()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, data in files:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return gzip.compress(file.getvalue(), mtime=0) if suffix == "tgz" else file.getvalue()


@settings(max_examples=200)
@given(st.sampled_from(["zip", "tar", "tgz"]), st.booleans(), st.data())
def test_a_damaged_archive_stops_or_loses_nothing(tmp_path_factory, suffix, cut, data):
    whole = bytearray(packed(suffix, FILES))
    place = data.draw(st.integers(0, min(len(whole), 5000) - 1))
    if cut or suffix == "tar":  # which has no checksum of its contents
        del whole[place:]
    else:
        whole[place] ^= 1 << data.draw(st.integers(0, 7))
    path = tmp_path_factory.getbasetemp() / f"damaged.{suffix}"
    path.write_bytes(whole)
    try:
        found = contents(read(path))
    except InputError as error:
        assert path.name in str(error)
    else:
        assert found == prose(4)


@pytest.mark.parametrize("suffix", ["zip", "tar", "tgz"])
def test_an_ambiguous_archive_stops(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    path.write_bytes(packed(suffix, [*FILES, ("./1.txt", b"Another text")]))
    with pytest.raises(InputError, match=r"more than one file named '1\.txt'"):
        read(path)
    path.write_bytes(packed(suffix, FILES[:2]) + packed(suffix, FILES[2:]))
    with pytest.raises(InputError, match="damaged"):
        read(path)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", "Secret words open this file.,7\nMore words,8\n"),
        ("a.csv", "Secret,1234567\nOther,7654321\n"),
        ("a.csv", "Secret words open this file.\nMore, words\n"),
        ("a.csv", 'text\n"Secret" words\n'),
        ("a.csv", "text\nSecret café\n".encode("cp1252")),
        ("a.csv.gz", "Secret"),
        ("a.jsonl", '{"Secret words as a key.": 1}\n'),
        ("a.jsonl", '{"text": "Secret\n'),
        ("a.tar", "Secret" * 200),
    ],
)
def test_no_error_holds_content(tmp_path, name, data):
    with pytest.raises(InputError, match=name) as caught:
        read(write(tmp_path, {name: data}) / name)
    assert "Se" not in str(caught.value).replace(str(tmp_path), "")
    assert caught.value.__cause__ is caught.value.__context__ is None


def test_a_text_given_as_a_path_is_not_repeated():
    with pytest.raises(InputError, match="put them in a list") as caught:
        read("Secret words, given alone.")
    assert "Secret" not in str(caught.value)
