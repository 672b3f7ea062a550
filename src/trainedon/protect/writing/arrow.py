"""Arrow data put together again from its own rows, so that it holds nothing of any others."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainedon.protect.other_cells import leaves

Place = tuple[str, ...]  # a column, then the names of fields within it
_KNOWN_EXTENSIONS = ("arrow.", "pandas.", "datasets.")  # others may keep values in their type
_COLUMN_KEYS = ("name", "field_name", "pandas_type", "numpy_type")
_TYPE_KEYS = ("timezone", "ordered", "precision", "scale", "encoding")
_FEATURE_KEYS = ("_type", "dtype", "length", "shape", "mode", "decode", "sampling_rate", "mono")


def chosen(table: pa.Table, wanted: np.ndarray) -> pa.Table:
    """The rows of a mask."""
    if "_view" not in str(table.schema.types):
        return table.filter(pa.array(wanted))
    runs = np.flatnonzero(np.diff(wanted, prepend=False, append=False)).reshape(-1, 2)
    parts = [table[:0], *(table[start:stop] for start, stop in runs)]  # Arrow filters no views
    return pa.concat_tables(parts).combine_chunks()


def rebuilt(table: pa.Table) -> pa.Table:
    """The same values and types, with no metadata and no unused category at any depth."""
    columns = [_array(column.combine_chunks()) for column in table.columns]
    return pa.table(columns, schema=pa.schema(map(_field, table.schema, columns)))


def used_type(array: pa.Array) -> pa.DataType:
    """The type of a list or struct without the fields that no row fills."""
    kind = array.type
    if pa.types.is_list(kind):
        return pa.list_(kind.value_field.with_type(used_type(array.flatten())))
    if pa.types.is_struct(kind):
        parts = zip(kind, array.flatten(), strict=True)
        used = [
            field.with_type(used_type(part)) for field, part in parts if part.null_count < len(part)
        ]
        return pa.struct(used or [pa.field("withheld", pa.null())])
    return kind


def _field(old: pa.Field, values: pa.Array) -> pa.Field:
    return pa.field(old.name, values.type, old.nullable)


def _array(array: pa.Array) -> pa.Array:
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        storage = _array(array.storage)
        known = kind.extension_name.startswith(_KNOWN_EXTENSIONS)
        return kind.wrap_array(storage) if known and storage.type == kind.storage_type else storage
    if pa.types.is_dictionary(kind):
        used = pc.unique(array.indices).drop_null().sort()
        indices = pc.index_in(array.indices, used).cast(kind.index_type)
        values = _array(array.dictionary.take(used))
        return pa.DictionaryArray.from_arrays(indices, values, ordered=kind.ordered)
    if not kind.num_fields:
        return array
    null = array.is_null()
    if pa.types.is_struct(kind):
        parts = list(map(_array, array.flatten()))
        return pa.StructArray.from_arrays(parts, fields=list(map(_field, kind, parts)), mask=null)
    if pa.types.is_map(kind):
        entries = _array(array.cast(pa.list_(kind.field(0))))
        key, item = entries.type.value_type
        new = pa.map_(key, item, kind.keys_sorted)
        return pa.MapArray.from_arrays(entries.offsets, *entries.values.flatten(), new, mask=null)
    values = _array(array.flatten())
    field = _field(kind.value_field, values)
    if pa.types.is_fixed_size_list(kind):
        if array.null_count:  # each null takes room
            gaps = np.repeat(null.to_numpy(zero_copy_only=False), kind.list_size)
            values = values.take(pa.array(np.cumsum(~gaps) - 1, mask=gaps))
        new = pa.list_(field, kind.list_size)
        return pa.FixedSizeListArray.from_arrays(values, type=new, mask=null)
    offsets = np.r_[0, np.cumsum(pc.list_value_length(array).fill_null(0).to_numpy(), dtype=int)]
    new = pa.large_list(field) if str(kind).startswith("large") else pa.list_(field)
    return type(pa.nulls(0, new)).from_arrays(offsets.tolist(), values, new, mask=null)


def own_metadata(
    schema: pa.Schema, rows: Callable[[list[str]], Iterable[pa.Table]] | None
) -> tuple[dict[bytes, bytes], bool]:
    """What pandas and Hugging Face need to read a table, and whether there was more to it.

    With `rows`, which yields some columns, only the classes that they have keep their names.
    """
    old, new = schema.metadata or {}, {}
    more = bool(old.keys() - {b"pandas", b"huggingface"}) or any(f.metadata for f in schema)
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        about = json.loads(old[b"pandas"])
        new[b"pandas"] = json.dumps(_pandas(about, schema.names)).encode()
        more |= bool(about.get("attributes"))
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        info = json.loads(old[b"huggingface"])["info"]
        classes: dict[Place, list[str]] = {}
        features = _features(
            {name: info["features"][name] for name in schema.names if name in info["features"]},
            (),
            classes,
        )
        more |= len(info) > 1
        if rows and classes:
            more |= _hide_unused(classes, rows(sorted({place[0] for place in classes})))
        new[b"huggingface"] = json.dumps({"info": {"features": features}}).encode()
    return new, more or len(new) < len(old)


def _pandas(about: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """pandas also records attributes, and how many rows and categories there were."""

    def column(old: dict[str, Any]) -> dict[str, Any]:
        kind = old.get("metadata") and _only(old["metadata"], _TYPE_KEYS)
        return _only(old, _COLUMN_KEYS) | {"metadata": kind}

    return _only(about, ("creator", "pandas_version")) | {
        "index_columns": [name for name in about["index_columns"] if name in names],
        "column_indexes": list(map(column, about.get("column_indexes", []))),
        "columns": [column(old) for old in about["columns"] if old.get("field_name") in names],
    }


def _only(record: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    return {key: record[key] for key in keys if key in record}


def _features(old: Any, place: Place, classes: dict[Place, list[str]]) -> Any:
    """Hugging Face's types. The lists of class names in the result are also put in `classes`."""
    if isinstance(old, list):
        return [_features(part, place, classes) for part in old]
    if not isinstance(old.get("_type"), str):
        return {name: _features(part, (*place, name), classes) for name, part in old.items()}
    new = _only(old, (*_FEATURE_KEYS, "languages"))
    if "feature" in old:
        new["feature"] = _features(old["feature"], place, classes)
    if "names" in old:
        new["names"] = classes[place] = list(old["names"])
    return new


def _hide_unused(classes: dict[Place, list[str]], tables: Iterable[pa.Table]) -> bool:
    """Rename the classes that no row has, so that the others keep their numbers."""
    used: dict[Place, set[Any]] = defaultdict(set)
    for table in tables:
        for place in classes:
            used[place].update(_values(table[place[0]].to_pylist(), place[1:]))
    hidden = False
    for place, names in classes.items():
        for number, name in enumerate(names):
            if used[place].isdisjoint((number, name)):
                names[number], hidden = f"withheld-{number}", True
    return hidden


def _values(cell: Any, place: Place) -> Iterator[Any]:
    if not place:
        yield from leaves(cell)
    elif isinstance(cell, list):
        for part in cell:
            yield from _values(part, place)
    elif isinstance(cell, dict):
        yield from _values(cell.get(place[0]), place[1:])
