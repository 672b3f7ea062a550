"""The cache gives back what was put in, or nothing."""

import pickle
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.audits.toy import Toy, texts
from trainedon import verify
from trainedon.models import cache
from trainedon.models.cache import Cache

ENTRIES = {f"key {i}": np.arange(i, 40.0 * i) for i in range(1, 30)}


def filled(folder):
    with closing(Cache(folder)) as store:
        store.put(ENTRIES)
    return folder / "scores/entries.sqlite"


def read_back(folder):
    with closing(Cache(folder)) as store:
        found = {key: store.get(key) for key in ENTRIES}
    assert all(one is None or np.array_equal(one, ENTRIES[key]) for key, one in found.items())
    return [key for key, one in found.items() if one is not None]


@given(st.floats(0, 1, exclude_max=True), st.binary(min_size=1, max_size=64), st.booleans())
def test_damage_anywhere_loses_entries_and_changes_none(tmp_path_factory, place, junk, cut):
    folder = tmp_path_factory.mktemp("cache")
    data = (path := filled(folder)).read_bytes()
    at = int(place**3 * len(data))  # the header and the index lie at the start
    path.write_bytes(data[:at] + junk + (b"" if cut else data[at + len(junk) :]))
    read_back(folder)
    filled(folder)
    filled(folder)  # the first may be what finds the damage
    assert read_back(folder) == list(ENTRIES)


def test_an_entry_under_another_key_or_a_pickle_is_not_used(tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "opened"), "w")

    pickled = pickle.dumps(Marker())
    with closing(sqlite3.connect(filled(tmp_path))) as store, store:
        row = cache._checksum("key 1", pickled), pickled
        store.execute("UPDATE entries SET checksum = ?, array = ? WHERE key = 'key 1'", row)
        store.execute("UPDATE OR REPLACE entries SET key = 'key 2' WHERE key = 'key 3'")
    assert read_back(tmp_path) == list(ENTRIES)[3:]
    assert not (tmp_path / "opened").exists()


def test_the_oldest_entries_make_room(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "SIZE_LIMIT", 100_000)
    filled(tmp_path)
    kept = read_back(tmp_path)
    assert 3 < len(kept) < 20 and kept == list(ENTRIES)[-len(kept) :]


@pytest.mark.parametrize("option", [{"output_kind": "logits"}, {"family": "mae"}])
def test_every_option_of_the_model_is_part_of_the_key(option, tmp_path):
    sets, second = (texts(30, 1), texts(30, 2)), Toy()
    verify(Toy(), *sets, cache=tmp_path)
    assert verify(second, *sets, cache=tmp_path, **option).queries == len(second.asked)


def test_two_functions_that_agree_on_the_probe_share_no_score(tmp_path):
    def reading(most):
        return lambda strings: [
            [len(one[:most]), one[:most].count("1"), one.count("[")] for one in strings
        ]

    sets = texts(40, 1, words=(50, 60)), texts(40, 2, words=(50, 60))
    verify(reading(150), *sets, cache=tmp_path)
    assert verify(reading(900), *sets, cache=tmp_path).effect == verify(reading(900), *sets).effect
