"""Nothing of a held-back item, or of a marked item's original, is published."""

import base64
import io
import json
import tarfile
import traceback

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.protect import made
from trainedon.errors import InputError
from trainedon.protect import holdout, mark, names, open_seal
from trainedon.protect.writing import parquet

N = 44
TEXTS = made.texts(N)
PHOTOS = [made.encoded(made.image(n, (16, 16)), "JPEG") for n in range(2 * N)]
SECRETS = [f"secret{n:03}" for n in range(N)]


def halved(data, tmp_path, **options):
    result = holdout(data, out=tmp_path / "out", fraction=0.5, **options)
    open_seal(result.folder)
    return result, *(made.contents(result.folder / side) for side in ("published", "private"))


def marked(data, tmp_path, **options):
    result = mark(data, out=tmp_path / "out", **options)
    return result, made.contents(result.folder / "published")


def saved(tmp_path, columns):
    pd.DataFrame(columns).to_csv(tmp_path / "a.csv", index=False)
    return tmp_path / "a.csv"


def read(data):
    return pq.read_table(io.BytesIO(data))


def stored(data):
    """All that a Parquet file holds, with its schema and categories decoded."""
    file = pq.ParquetFile(io.BytesIO(data))
    stream = io.BytesIO()
    for group in range(file.num_row_groups):
        with pa.ipc.new_stream(stream, file.schema_arrow) as writer:
            writer.write_table(file.read_row_group(group))
    return data + stream.getvalue()


CODES = pa.array(SECRETS).dictionary_encode()
EACH, SOME = list(range(N + 1)), pa.array([n % 5 == 0 for n in range(N)])
NESTED = {
    "map": pa.MapArray.from_arrays(EACH, CODES, CODES, mask=SOME),
    "large": pa.LargeListArray.from_arrays(EACH, CODES, mask=SOME),
    "fixed": pa.FixedSizeListArray.from_arrays(CODES, 1, mask=SOME),
    "list view": pa.ListViewArray.from_arrays(EACH[:-1], [1] * N, CODES),
    "string view": pa.array([[secret * 3] for secret in SECRETS], pa.list_(pa.string_view())),
    "deep": pa.ListArray.from_arrays(EACH, pa.StructArray.from_arrays([CODES], ["a"], mask=SOME)),
    "required": pa.StructArray.from_arrays(
        [CODES], fields=[pa.field("a", CODES.type, False, {"all": str(SECRETS)})], mask=SOME
    ),
    "extension": pa.opaque(pa.string(), "a", "b").wrap_array(pa.array(SECRETS)),
}


@pytest.mark.parametrize("in_memory", [False, True])
def test_nested_columns_keep_their_values_and_no_others(tmp_path, monkeypatch, in_memory):
    monkeypatch.setattr(parquet, "_MOST_GROUP_ROWS", 8)
    table = pa.table({"text": TEXTS, "n": range(N), **NESTED}, metadata={"all": str(SECRETS)})
    pq.write_table(table, tmp_path / "data.parquet", row_group_size=10, compression="none")
    result, public, private = halved(table if in_memory else tmp_path / "data.parquet", tmp_path)

    rows, data = table.to_pylist(), public["data.parquet"]
    file = pq.ParquetFile(io.BytesIO(data))
    found = [row for n in range(3) for row in file.read_row_group(n).to_pylist()]
    assert found == [rows[row["n"]] for row in found] and len(found) == N // 2
    held = pq.read_table(io.BytesIO(private["data.parquet"]), columns=["n"])["n"].to_pylist()
    assert [n for n in held if SECRETS[n].encode() in stored(data)] == []
    assert "metadata" in result.notes[0]


def test_class_names_keep_their_numbers(tmp_path):
    label = {"_type": "ClassLabel", "names": SECRETS}
    features = {"label": label, "boxes": {"_type": "List", "feature": {"kind": label}}}
    about = {"info": {"features": features, "description": str(SECRETS)}}
    columns = {"text": TEXTS, "label": range(N), "boxes": [[{"kind": n}] for n in range(N)]}
    _, public, _ = halved(pa.table(columns, metadata={"huggingface": json.dumps(about)}), tmp_path)

    table = read(public["data.parquet"])
    own = table["label"].to_pylist()
    label["names"] = [SECRETS[n] if n in own else f"withheld-{n}" for n in range(N)]
    assert json.loads(table.schema.metadata[b"huggingface"]) == {"info": {"features": features}}


def test_a_frame_publishes_no_attribute_and_only_its_own_index(tmp_path):
    frame = pd.DataFrame({"text": TEXTS}, pd.CategoricalIndex(SECRETS, ordered=True, name="who"))
    frame.attrs["people"] = SECRETS
    frame["votes"] = [[{"by": {secret: 1}}] for secret in SECRETS]
    _, public, _ = halved(frame, tmp_path)
    found = pd.read_parquet(io.BytesIO(data := public["data.parquet"]))
    assert found.index.ordered and found.text.equals(
        frame.text[list(found.index)].set_axis(found.index)
    )
    assert {one for one in SECRETS if one.encode() in stored(data)} == set(found.index)


@pytest.mark.parametrize(
    ("item", "companion"),
    [
        ("images/{}.jpg", "masks/{}.png"),
        ("{}.jpg", "{}_mask.png"),
        ("{}.jpg", "thumbs/thumb_{}.jpg"),
        ("a{}.jpg", "a{}-150x150.jpg"),
        ("img_{}.jpg", "gt/mask_{}.png"),
        ("p{}/scan.jpg", "p{}/mask.png"),
        ("photos/p{}/scan.jpg", "strange/p{}/scan.png"),
        ("{}_training.tif", "manual/{}_manual1.gif"),
        ("leftImg8bit/ulm/ulm_{}_19_leftImg8bit.png", "gtFine/ulm/ulm_{}_19_gtFine_color.png"),
        ("hazy/{}.jpg", "clear/{}.jpg"),
        ("IMG_{}.JPG", "raw/img_{}.cr2"),
        ("{}.jpg", "{}.jpg.xmp"),
        ("images/{}.jpg", "annotations/{}_keypoints.json"),
    ],
)
def test_a_companion_follows_its_item(tmp_path, item, companion):
    files = {item.format(n): PHOTOS[n] for n in range(N)}
    files |= {companion.format(n): PHOTOS[N + n] for n in range(N)}
    _, public, private = halved(made.write(tmp_path / "in", files), tmp_path)
    assert public | private == files
    assert all((item.format(n) in public) == (companion.format(n) in public) for n in range(N))


def test_names_that_follow_a_convention_tie_nothing():
    for paths in (
        [f"patient{n}/scan.jpg" for n in range(20)],
        [f"{kind}/{n}.jpg" for kind in "abcdefghij" for n in range(20)],
        ["cat.jpg", *(f"cat_{n}.jpg" for n in range(20))],
    ):
        assert names.links(paths) == ([], [])


def test_a_file_among_items_belongs_to_no_namesake_elsewhere():
    items = ["ann/front.jpg", "ann/side.jpg", "bob/front.jpg"]
    assert list(names.owners(items, ["bob/side.json", "xml/side.xml"])) == [[], [1]]


def test_files_about_many_items_are_not_published(tmp_path):
    files = {f"{n}.txt": text.encode() for n, text in enumerate(TEXTS)}
    about = {
        "all.txt": "\n".join(TEXTS).encode(),
        "index.txt": "\n".join(files).encode(),
        "7.csv": b"id\n1\n2\n3",
    }
    sidecars = {f"{n}.json": json.dumps({"related": list(files)}).encode() for n in range(9)}
    result, public, _ = halved(made.write(tmp_path / "in", files | about | sidecars), tmp_path)
    assert public.keys() < files.keys() and result.published == result.private == N // 2
    assert "all.txt" in result.notes[0] and "were not published" in result.notes[-1]


def test_an_archive_passes_on_no_header_and_no_link_to_a_private_file(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w", pax_headers={"comment": "secret"}) as archive:
        for name, data in {
            "all.json": b"secret",
            **{f"{n}.jpg": PHOTOS[n] for n in range(N)},
        }.items():
            member = tarfile.TarInfo(name)
            member.size, member.uname = len(data), "secret"
            archive.addfile(member, io.BytesIO(data))
        for n in range(N):
            link = tarfile.TarInfo(f"{n}.json")
            link.type, link.linkname = tarfile.SYMTYPE, "all.json"
            archive.addfile(link)
    result, public, _ = halved(tmp_path / "a.tar", tmp_path)
    assert b"secret" not in public["a.tar"] and "all.json" not in str(public)
    assert result.published == N // 2


@pytest.mark.parametrize("protect", [halved, marked])
@pytest.mark.parametrize("group", [None, "folder"])
def test_a_damaged_copy_is_never_published(tmp_path, protect, group):
    files = {f"{n}/whole.jpg": PHOTOS[n] for n in range(N)}
    damaged = {f"{n}/cut.jpg": PHOTOS[n - 1][:-30] for n in range(N)}
    result, public, *_ = protect(
        made.write(tmp_path / "in", files | damaged), tmp_path, group=group
    )
    assert public.keys() <= files.keys()
    assert f"cannot be tested: {N}" in result.notes[-1]


def test_a_blank_row_goes_with_its_group_or_stays_private(tmp_path):
    who = [*SECRETS, *SECRETS, "", "alone"]
    path = saved(tmp_path, {"text": [*TEXTS, *[""] * N, "Of nobody", ""], "who": who})
    _, *sides = halved(path, tmp_path, group="who")
    public, private = (pd.read_csv(io.BytesIO(side["a.csv"])) for side in sides)
    assert set(public.who.value_counts()) == {2} and set(public.who).isdisjoint(private.who)
    assert (len(public), len(private)) == (N, N + 2)


@pytest.mark.parametrize(
    ("title", "kept"), [("My export", True), (" ".join(SECRETS), False), (str(TEXTS), False)]
)
def test_a_title_is_published_unless_it_tells_of_private_rows(tmp_path, title, kept):
    path = saved(tmp_path, {"text": TEXTS, "who": SECRETS})
    path.write_text(f"# {title}\n{path.read_text()}")
    result, public, private = halved(path, tmp_path, skip_rows=1)
    assert title.encode() in private["a.csv"]
    assert (title.encode() in public["a.csv"]) == kept == (not result.notes)


def test_a_comment_line_that_repeats_the_others_stays_private(tmp_path):
    (tmp_path / "a.txt").write_text("\n".join([f"# Holds: {' '.join(TEXTS)}", *TEXTS]))
    result, public, _ = halved(tmp_path / "a.txt", tmp_path)
    assert sum(text.encode() in public["a.txt"] for text in TEXTS) == result.published == N // 2


def test_files_named_in_other_columns_follow_their_rows(tmp_path):
    boxes = {f"boxes/{n}.json": b"[]" for n in range(N)}
    made.write(tmp_path, boxes | {"all.json": b"[]"})
    columns = {"text": TEXTS, "box": list(boxes), "shared": "all.json"}
    result, *sides = halved(
        saved(tmp_path, columns | {"far": str(tmp_path / "all.json")}), tmp_path
    )
    for side, others in zip(sides, ({"a.csv"}, {"a.csv", "all.json"}), strict=True):
        assert side.keys() - others == set(pd.read_csv(io.BytesIO(side["a.csv"])).box)
    assert "all.json" in result.notes[0] and "'far'" in result.notes[1]


def test_a_row_stays_with_the_item_that_it_holds_or_names(tmp_path):
    texts = made.texts(2 * N)
    frame = pd.DataFrame(
        {"text": texts, "reply_to": [f"> {texts[n ^ 1]} Yes." for n in range(2 * N)]}
    )
    files = {f"{n}.jpg": data for n, data in enumerate(PHOTOS)}
    pairs = {"image": list(files), "other": [f"{n ^ 1}.jpg" for n in range(2 * N)]}
    assert halved(frame, tmp_path / "texts")[0].units == N
    result, public, private = halved(saved(made.write(tmp_path, files), pairs), tmp_path)
    assert result.units == N and public.keys() & private.keys() == {"a.csv"}


@pytest.mark.parametrize(
    "columns",
    [
        {"text": TEXTS, "raw": [f"<p>{text.upper()}</p>" for text in TEXTS]},
        {"text": TEXTS, "raw": [text.split() for text in TEXTS]},
        {"image": PHOTOS[:N], "raw": [{"small": data} for data in PHOTOS[N:]]},
        {"image": PHOTOS[:N], "raw": [base64.b64encode(data).decode() for data in PHOTOS[:N]]},
    ],
)
def test_mark_refuses_a_column_of_originals(tmp_path, columns):
    with pytest.raises(InputError, match=r"'raw'.*Remove that column"):
        marked(pd.DataFrame(columns), tmp_path)


def test_a_label_that_is_also_an_item_ties_and_withholds_no_other_row(tmp_path):
    frame = pd.DataFrame({"text": [*TEXTS[1:], "The Winter Garden"], "book": "The Winter Garden"})
    assert halved(frame, tmp_path / "held")[0].units == N
    assert marked(frame, tmp_path)[0].published == N - 1


def test_mark_withholds_a_rare_row_that_repeats_an_original(tmp_path):
    result, public = marked(
        saved(tmp_path, {"text": TEXTS, "b": [TEXTS[5], *SECRETS[1:]]}), tmp_path
    )
    assert result.published == N - 1 and "'b'" in result.notes[0]
    assert not any(text.encode() in public["a.csv"] for text in TEXTS)


def test_mark_publishes_labels_and_no_other_form_of_a_photo(tmp_path):
    mask = made.encoded(Image.fromarray(np.eye(16, dtype=bool)))
    harmless = {"0.json": b'{"label": "cat"}', "masks/0.png": mask, "README": b"Photos"}
    originals = {
        "1.dng": b"II*\0" + PHOTOS[1],
        "2.json": b'{"imageData": "%s"}' % base64.b64encode(PHOTOS[2]),
        "small/3.gif": made.encoded(made.image(3, (16, 16)), "GIF"),
        "4.jpg.bak": PHOTOS[4],
    }
    photos = {f"{n}.jpg": PHOTOS[n] for n in range(24)}
    _, public = marked(made.write(tmp_path / "in", photos | harmless | originals), tmp_path)
    assert public.keys() == (photos | harmless).keys()


def test_mark_publishes_labels_and_no_other_form_of_a_text(tmp_path):
    files = {f"{n}.txt": text.encode() for n, text in enumerate(TEXTS)} | {"0.json": b"{}"}
    escaped = "".join(f"\\u{ord(letter):04x}" for letter in TEXTS[1]).encode()
    originals = {
        "1.json": escaped,
        "all.csv": "\n".join(TEXTS).encode(),
        "X.txt": TEXTS[2].upper().replace(",", "").replace(" A ", " A").encode(),
    }
    _, public = marked(made.write(tmp_path / "in", files | originals), tmp_path)
    assert public.keys() == files.keys()


def test_a_table_that_cannot_be_written_is_not_quoted(tmp_path):
    frame = pd.DataFrame({"text": TEXTS, "mixed": [1, *SECRETS[1:]]})
    with pytest.raises(InputError, match="because of 'mixed'") as caught:
        halved(frame, tmp_path)
    assert "secret0" not in "".join(traceback.format_exception(caught.value))
