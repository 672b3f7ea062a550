import csv
import gzip
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.samples import TEXTS, contents, encoded, photo, read, reasons, write
from trainedon.data import TableOptions, find_column, read_table, textfiles
from trainedon.errors import InputError

FRAME = pd.DataFrame({"text": TEXTS, "doc": ["01", "1", "NA", "01"]})
JSONL = FRAME.to_json(orient="records", lines=True, force_ascii=False)
SAVED = {
    "clean.csv": FRAME.to_csv(index=False),
    "bom.csv": "\ufeff" + FRAME.to_csv(index=False),
    "windows.CSV": FRAME.to_csv(index=False).replace("\n", "\r\n"),
    "semicolons.csv": FRAME.to_csv(index=False, sep=";"),
    "tabs.csv": FRAME.to_csv(index=False, sep="\t"),
    "tabs.tsv": FRAME.to_csv(index=False, sep="\t"),
    "quoted.csv": FRAME.to_csv(index=False, sep=";", quoting=csv.QUOTE_ALL),
    "names.csv": FRAME.to_csv(index=False, header=[" Text ", "DOC"]),
    "index.csv": FRAME.to_csv(),
    "accents.csv": FRAME.to_csv(index=False).replace("é", "e\u0301"),
    "spaces.csv": FRAME.to_csv(index=False).replace(",01", ", 01", 1),
    "packed.csv.gz": gzip.compress(FRAME.to_csv(index=False).encode()),
    "clean.jsonl": JSONL,
    "bom.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n"),
    "packed.jsonl.gz": gzip.compress(JSONL.encode()),
    "clean.parquet": FRAME.to_parquet(),
    "packed.parquet.gz": gzip.compress(FRAME.to_parquet()),
}


@pytest.fixture
def save(tmp_path):
    return lambda name, data: write(tmp_path, {name: data}) / name


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_items(save, name):
    items = read(save(name, SAVED[name]), group="doc")
    assert contents(items) == TEXTS
    assert items.groups.tolist() == ["01", "1", "NA", "01"]
    assert items.fingerprint == read(TEXTS[::-1]).fingerprint


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv", "text\ncafé noir\n"), ("a.jsonl", '{"text": "café noir"}'), ("a.txt", "café noir")],
)
def test_another_encoding_stops_until_it_is_named(save, name, text, encoding):
    path = save(name, text.encode(encoding))
    with pytest.raises(InputError, match=rf"{name} is not UTF-8 text.*--encoding"):
        read(path)
    assert contents(read(path, table=TableOptions(encoding))) == ["café noir"]


def test_utf_16_that_passes_for_utf_8_stops(save):
    with pytest.raises(InputError, match="--encoding"):
        read(save("a.txt", "plain words\n".encode("utf-16-le")))


@pytest.mark.parametrize(
    "options", [{"encoding": "nope"}, {"encoding": "hex"}, {"delimiter": ";;"}, {"skip_rows": -1}]
)
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match="--" + next(iter(options)).replace("_", "-")):
        TableOptions(**options)


def test_the_delimiter_can_be_given(save):
    items = read(save("a.csv", "text\none, two\n"), table=TableOptions(delimiter="\\t"))
    assert (contents(items), items.layout.delimiter) == (["one, two"], "\t")


@pytest.mark.parametrize("title", ["Export\n", "Export,\n", ",Export\n"])
@pytest.mark.parametrize("body", ["id,text\n1,a b\n2,c d\n", "id;text\n1;a b\n2;c d\n"])
def test_a_title_row_stops_until_it_is_skipped(save, title, body):
    path = save("a.csv", title + body)
    with pytest.raises(InputError, match=r"'Export'(?=.*--column)(?=.*--skip-rows)"):
        read(path)
    assert contents(read(path, table=TableOptions(skip_rows=1))) == ["a b", "c d"]


def test_a_wrong_column_shows_the_header():
    with pytest.raises(InputError, match=r"no column 'body'.*'text', 'doc'.*--column.*--skip-rows"):
        read(FRAME, column="body")


def test_the_only_column_that_fits_is_used_and_named(save):
    items = read(save("a.csv", "id,review,label\nr1,Very good,pos\nr2,Not bad,pos\n"))
    assert (contents(items), items.layout.column) == (["Very good", "Not bad"], "review")
    assert "'review'" in items.notes[0]


@pytest.mark.parametrize(
    "table",
    [
        "title,body\nA b,C d\n",
        "id,county\n1,New Kent\n2,New Kent\n",
        "text,image\na b,c.png\n",
        "Sales report\n\nbody\nA first sentence\n",
        "text,text\na,b\n",
        "A first sentence with no header.\nAnd a second.\n",
    ],
)
def test_an_unclear_column_is_never_guessed(save, table):
    with pytest.raises(InputError, match="--column"):
        read(save("a.csv", table))


def test_empty_rows_are_ignored_and_counted(save):
    path = save("a.csv", "\nid,text\n1,a\n,\n\n2,b\n")
    items = read(path)
    assert (contents(items), items.skipped) == (["a", "b"], [])
    assert items.notes == [f"Empty rows ignored in {path}: 3."]
    assert read_table(path).attrs["empty_rows"] == 3


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_only_empty_cells_and_nulls_are_missing(save, name):
    words = ["None", "NA", "nan", "null"]
    frame = pd.DataFrame({"text": [*words, "", None, " ", "x"], "doc": [*words, *"abc", None]})
    data = {
        "a.csv": frame.to_csv(index=False),
        "a.jsonl": frame.to_json(orient="records", lines=True),
        "a.parquet": frame.to_parquet(),
    }
    path = save(name, data[name])
    items = read(path, group="doc")
    assert contents(items) == items.groups.tolist() == words
    assert reasons(items) == ["blank text"] * 3 + ["empty cell in the --group column"]
    assert read_table(path)["text"].isna().tolist() == [False] * 4 + [True, True, False, False]


def test_origins_stay_as_written(save):
    names = ["01001", "1001", "1e3", "1000", "12345678901234567890", "12345678901234567891"]
    assert read_table(save("a.csv", "\n".join(["o", *names])))["o"].tolist() == names
    numbers = "\n".join(f'{{"o": {name}}}' for name in names[1:])
    assert read_table(save("a.jsonl", numbers))["o"].tolist() == names[1:]


def test_long_parquet_ids_survive_a_null(tmp_path):
    pq.write_table(pa.table({"o": [2**62 + 1, None]}), tmp_path / "a.parquet")
    assert read_table(tmp_path / "a.parquet")["o"][0] == 2**62 + 1


def test_a_saved_row_index_is_no_column(save):
    frame = read_table(save("a.parquet", FRAME.iloc[[2, 0, 1]].to_parquet()))
    assert list(frame) == ["text", "doc"]


def test_reading_a_frame_leaves_it_unchanged():
    frame = pd.DataFrame({"a": ["", "x"], "b": [1.5, 2], "c": pd.Categorical(["", "y"])}, [7, 7])
    before = frame.copy()
    assert read_table(frame).isna().to_numpy().tolist() == [[True, False, True], [False] * 3]
    assert frame.equals(before)


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(columns=["b", " Age "])
    assert find_column(frame, "age") == " Age "
    with pytest.raises(InputError, match=r"The proxy has no column 'c'.*--features"):
        find_column(frame, "c", "--features", "The proxy")


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.txt"])
def test_long_cells_and_odd_separators_stay_one_record(save, name):
    texts = ["a\u2028b\u2029c\x0cd\x85e", "long " * 40_000 + "end"]
    lines = {
        "a.csv": ["text", *texts],
        "a.jsonl": [json.dumps({"text": text}, ensure_ascii=False) for text in texts],
        "a.txt": texts,
    }
    limit = csv.field_size_limit()
    assert contents(read(save(name, "\r\n".join(lines[name])))) == texts
    assert csv.field_size_limit() == limit


def test_quotes_in_a_corpus_tsv_are_text(save):
    texts = ['"Stop," he said', '"and go', "on"]
    items = read(save("a.tsv", "id\ttext\n" + "".join(f"1\t{text}\n" for text in texts)))
    assert (contents(items), items.layout.quoted) == (texts, False)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.csv", 'id,text\n1,"a\nb"\n2,c,d\n', r"a\.csv, line 4, has 3 cells"),
        ("a.csv", "id,text\n1,a\n2\n", r"a\.csv, line 3, has 1 cell"),
        ("a.csv", 'id,text\n1,"a\n2,b\n', r"a\.csv, line 2, has a quote"),
        ("a.jsonl", '{"text": "a"}\n\n{"text": \n', r"a\.jsonl, line 3, is not a JSON object"),
        ("a.jsonl", '["a"]\n', r"a\.jsonl, line 1, is not a JSON object"),
        ("a.csv", "text\n", "has no rows"),
        ("a.txt", "", "has no rows"),
        ("a.parquet", "version https://git-lfs", "Cannot read .* as Parquet"),
        ("a.csv.gz", gzip.compress(b"text\na\n")[:-9], "Check that it is whole"),
        ("a.xlsx", "PK", "Save it as a CSV"),
    ],
)
def test_a_broken_file_stops_with_its_place(save, name, data, message):
    with pytest.raises(InputError, match=message):
        read(save(name, data))


def test_gzip_that_expands_too_far_is_refused(save, monkeypatch):
    monkeypatch.setattr(textfiles, "FREE_EXPANSION", 0)
    with pytest.raises(InputError, match="unpacks to more than"):
        read(save("a.txt.gz", gzip.compress((b"a" * 999 + b"\n") * 2000)))


def test_items_map_back_to_their_rows_and_lines(save):
    path = save("a.csv", 'Title\nid;Text\n1;"a\nb"\n;\n2;\n3;c\n')
    options = TableOptions(skip_rows=1)
    layout = read(path, table=options).layout
    assert (layout.column, layout.delimiter) == ("Text", ";")
    assert read_table(path, options)["id"][layout.records].tolist() == ["1", "3"]
    assert layout.lines.tolist() == [[2, 4], [6, 7]]


def test_tables_hold_images_as_bytes_structs_or_paths(tmp_path, save):
    files = {f"img/{seed}.png": encoded(photo(seed)) for seed in range(3)}
    expected = read(write(tmp_path, files) / "img").ids.tolist()
    columns = [
        list(files.values()),
        [{"bytes": data, "path": "ignored.png"} for data in files.values()],
        [{"bytes": None, "path": name} for name in files],
        [name.replace("/", "\\") for name in files],
    ]
    for cells in columns:
        frame = pd.DataFrame({"file": cells, "caption": ["a cat", "a dog", "a cow"]})
        assert read(save("a.parquet", frame.to_parquet())).ids.tolist() == expected


def test_paths_that_lead_to_no_image_are_skipped(tmp_path, save):
    write(tmp_path, {"a.png": encoded(photo(0))})
    items = read(save("a.csv", "image\na.png\ngone.png\nhttps://example.org/b.png\n"))
    assert reasons(items) == [
        "a web address; download the files and give their paths",
        "file not found",
    ]


def test_paths_of_text_files_are_never_taken_for_the_texts(tmp_path, save):
    path = save("a.csv", "path\none.txt\n")
    with pytest.raises(InputError, match="file not found"):
        read(path)
    write(tmp_path, {"one.txt": "The text"})
    items = read(path)
    assert (contents(items), items.layout.in_files) == (["The text"], True)


cells = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=12)


@given(st.lists(cells, min_size=1, max_size=6), st.sampled_from(",;\t|"))
def test_any_cell_survives_csv_and_jsonl(tmp_path_factory, texts, delimiter):
    frame = pd.DataFrame({"id": "x", "text": texts})
    files = {
        "a.csv": frame.to_csv(index=False, sep=delimiter, lineterminator="\r\n"),
        "a.jsonl": frame.to_json(orient="records", lines=True, force_ascii=False),
    }
    folder = write(tmp_path_factory.mktemp("cells"), files)
    for name in files:
        assert read_table(folder / name)["text"].tolist() == texts
