"""A sweep's --out: a sub-folder for each finished suspect, which a rerun takes up."""

from __future__ import annotations

import hashlib
import json
import os
import re
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainedon.audits.choices import claim_of, plan_choices
from trainedon.audits.sweep_job import Job
from trainedon.audits.sweep_suspects import Listed, files_of, is_spec, public_name
from trainedon.audits.verify import write_files
from trainedon.errors import InputError
from trainedon.folders import PathLike, require_free, staged
from trainedon.models.cache import cache_key
from trainedon.models.encoder import ModelOptions
from trainedon.models.sources import open_model
from trainedon.report.spreadsheet import as_csv
from trainedon.results.files import RECORD, REPORT, as_json, checksum, load_result, read_record
from trainedon.results.sweep import TABLE, SweepResult
from trainedon.results.verify import VerifyResult

SUSPECTS = "suspects"
_TICKET = "resume.json"  # in a suspect's folder: what its result is the answer to
_WRITTEN = "written.json"  # hashes of the summary's files, which alone may be replaced
_OURS = "written by trainedon sweep"


def require_ours(out: PathLike) -> list[str]:
    """Stop if the summary would replace a file that no sweep wrote. Returns the known hashes."""
    hashes = _read(Path(out, _WRITTEN)).get(_OURS)
    names = [RECORD, TABLE, REPORT] + [_WRITTEN] * (hashes is None)
    require_free(out, [name for name in names if _hash(Path(out, name)) not in (hashes or [])])
    require_free(Path(out, SUSPECTS), [])
    return list(hashes or [])


class SweepFolder:
    def __init__(self, out: PathLike, job: Job, suspects: list[Listed]) -> None:
        """Stops if `out` holds results that were reached on other terms."""
        self._out, self._job = Path(out), job
        self._terms = _terms(job, len(suspects))
        self._stamps = {suspect: _stamp(suspect.model) for suspect in suspects}
        places = {self._out / self.place(suspect) for suspect in suspects}
        for path in sorted(self._out.glob(f"{SUSPECTS}/[!.]*/{_TICKET}")):
            ticket = _read(path)
            theirs = ticket.get("terms", self._terms)
            changed = [name for name, value in self._terms.items() if theirs.get(name) != value]
            if path.parent not in places:  # swapping suspects would spend alpha more than m times
                changed.append(f"the suspects ({ticket.get('name', path.parent.name)} is missing)")
            if changed:
                raise InputError(
                    f"{out} holds a sweep that differs from this one in {', '.join(changed)}. "
                    "Run that sweep's command to resume it, or give --out a new folder."
                )

    @staticmethod
    def place(suspect: Listed) -> str:
        """Where its result goes, whatever the suspects' order."""
        slug = re.sub(r"[^A-Za-z0-9]+", "-", suspect.name)[-60:].strip("-") or "model"
        return f"{SUSPECTS}/{slug}-{cache_key(suspect.name)[:8]}"

    def finished(self, suspect: Listed) -> VerifyResult | None:
        """Its result from an earlier run. Raises if one is there that cannot stand for it."""
        folder = self._out / self.place(suspect)
        if not os.path.lexists(folder):
            return None
        cure = f"Move {folder} out of {self._out} to audit it again."
        ticket = _read(folder / _TICKET)
        result = _whole_result(folder)
        if result is None or ticket.get("checksum") != result.checksum:
            raise InputError(f"Its earlier result is damaged or was edited. {cure}")
        model, (name, files) = suspect.model, self._stamps[suspect]
        untouched = is_spec(model) and name == ticket["model"] and files in ("", ticket["files"])
        if not untouched and _fingerprint(model, self._job.options) != result.model.fingerprint:
            raise InputError(f"The model has changed since its audit. {cure}")
        return result

    def keep(self, suspect: Listed, result: VerifyResult) -> None:
        model, files = self._stamps[suspect]
        ticket = {"name": suspect.name, "model": model, "files": files, "terms": self._terms}
        with staged(self._out / self.place(suspect)) as folder:
            write_files(result, folder)
            text = json.dumps(ticket | {"checksum": result.checksum}, indent=2)
            (folder / _TICKET).write_text(text + "\n", encoding="utf-8")

    def summarise(self, result: SweepResult) -> None:
        """Write the table, the record and the report, in place of an earlier run's."""
        from trainedon.report.sweep import render  # matplotlib is slow to import

        files = {
            TABLE: as_csv(result.table).encode(),
            REPORT: render(result).encode(),
            RECORD: f"{as_json(result)}\n".encode(),
        }
        # The hashes go first and keep the old ones, so that a kill at any point can be resumed.
        hashes = require_ours(self._out) + [
            hashlib.sha256(one).hexdigest() for one in files.values()
        ]
        written = json.dumps({_OURS: sorted(set(hashes))}, indent=2).encode()
        self._out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=self._out) as scratch:
            for name, data in ({_WRITTEN: written} | files).items():
                Path(scratch, name).write_bytes(data)
                Path(scratch, name).replace(self._out / name)


def _terms(job: Job, suspects: int) -> dict[str, Any]:
    """All that shapes a suspect's result but the suspect, under the names that a user knows."""
    case, pool, reference = job.case, job.case.pool, job.reference
    processor = job.options.processor
    options = case.settings.shaping() | {
        name: getattr(job.options, name)
        for name in ("output_kind", "max_length", "family", "served_name")
    }
    del options["knobs"]
    options["alpha"] = f"{case.settings.alpha * suspects:g}"
    options["set"] = {k: str(v) for k, v in case.settings.knobs.items() if k != "batch_size"}
    options["processor"] = None if processor is None else public_name(processor)
    if reference is not None:
        own = replace(job.options, output_kind=None, family=None, served_name=None)
        reference = _stamp(reference) if is_spec(reference) else _fingerprint(reference, own)
    options["reference"] = reference
    fingerprints = [items.fingerprint for items in pool.sets]
    terms = {
        "the items to test": cache_key(fingerprints, pool.ids, pool.units, pool.strata),
        "the design": [claim_of(case, plan_choices(case)), case.digest],
        "the number of suspects, which sets each one's alpha": suspects,
    } | {f"--{name.replace('_', '-')}": value for name, value in options.items()}
    return dict(json.loads(json.dumps(terms, default=str)))


def _stamp(model: Any) -> tuple[str, str]:
    """What shows, without opening a model, that it is still the same."""
    files = files_of(model)
    return public_name(model), cache_key(files) if files else ""


def _fingerprint(model: Any, options: ModelOptions) -> str:
    encoder = open_model(model, options)
    if encoder is not model:
        encoder.close()
    return encoder.fingerprint


def _whole_result(folder: Path) -> VerifyResult | None:
    with suppress(InputError):
        result = load_result(folder)
        if checksum(read_record(folder), result.scores) == result.checksum:
            return result
    return None


def _read(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        if isinstance(found := json.loads(path.read_bytes()), dict):
            return found
    return {}


def _hash(path: Path) -> str | None:
    if path.is_symlink() or not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
