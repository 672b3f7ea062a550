"""A `verify` result as result.json and scores.parquet, and back."""

from __future__ import annotations

import hashlib
import json
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from trainedon.errors import InputError
from trainedon.folders import PathLike
from trainedon.results.verify import FORMAT, VerifyResult

RECORD, SCORES, REPORT = "result.json", "scores.parquet", "report.html"


def as_record(result: Any) -> dict[str, Any]:
    """A result's fields, but for its scores, as JSON values."""
    names = [field.name for field in fields(result) if field.name != "scores"]
    return to_jsonable_python({name: getattr(result, name) for name in names})


def as_json(result: Any) -> str:
    return json.dumps(as_record(result), indent=2, allow_nan=False)


def checksum(record: dict[str, Any], scores: pd.DataFrame) -> str:
    """A hash of the values themselves, which does not depend on how a library stores them."""
    rest = {key: value for key, value in record.items() if key != "checksum"}
    columns = {name: scores[name].tolist() for name in scores}
    return hashlib.sha256(json.dumps([rest, columns], sort_keys=True).encode()).hexdigest()


def with_checksum(result: VerifyResult) -> VerifyResult:
    return replace(result, checksum=checksum(as_record(result), result.scores))


def write_result(result: VerifyResult, folder: Path) -> None:
    result.scores.to_parquet(folder / SCORES, index=False)
    (folder / RECORD).write_text(as_json(result) + "\n", encoding="utf-8")


def read_record(folder: PathLike) -> dict[str, Any]:
    """result.json as it is stored."""
    path = Path(folder, RECORD)
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} ({error}). Give an audit's --out folder.") from None
    if not isinstance(record, dict) or "verdict" not in record:
        raise InputError(f"{path} is not a result of `trainedon verify`. Give its --out folder.")
    if record.get("format") not in range(1, FORMAT + 1):
        raise InputError(
            f"{path} has format {record.get('format')!r}, and this release reads up to "
            f"{FORMAT}. Upgrade trainedon."
        )
    return record


def load_result(folder: PathLike) -> VerifyResult:
    """Open the result that `verify` wrote to `folder`."""
    record = read_record(folder)
    try:
        scores = pd.read_parquet(Path(folder, SCORES))
        result = TypeAdapter(VerifyResult).validate_python(record | {"scores": scores})
    except (OSError, pa.ArrowException, ValidationError) as error:
        raise InputError(
            f"The result in {folder} is damaged ({error}). Ask for a fresh copy of the folder."
        ) from None
    return replace(result, plan=replace(result.plan, format=result.format))
