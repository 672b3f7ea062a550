"""`recheck`: the other side derives a result of `verify` again, and trusts nothing that it can."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from trainedon.audits import recheck_data, recheck_model, recheck_record
from trainedon.audits.case import Sources
from trainedon.audits.verify import Consent
from trainedon.errors import UsageError
from trainedon.folders import PathLike
from trainedon.protect.timestamp import Timestamp
from trainedon.report.stored import report_changes
from trainedon.results.common import Check
from trainedon.results.files import checksum, load_result, read_record
from trainedon.results.verify import Recheck, VerifyResult


def recheck(
    folder: PathLike,
    *,
    model: Any = None,
    reference: Any = None,
    sealed: PathLike | None = None,
    published: Any = None,
    private: Any = None,
    processor: Any = None,
    served_name: str | None = None,
    device: str | None = None,
    trust_code: bool = False,
    yes: Consent = False,
) -> Recheck:
    """Derive the result in `folder` from its options and scores, and check all else at hand.

    With the data (`sealed`, or `published` and `private`) the sets, controls and plan are derived
    too, and with `model` as well, the whole audit is run again.
    """
    result = load_result(folder)
    has_data = any(given is not None for given in (sealed, published, private))
    if model is not None and not has_data:
        raise UsageError("--model needs the items: add --sealed, or --published and --private.")
    if reference is not None and (model is None or result.reference is None):
        raise UsageError("--reference goes with --model, for an audit that used a reference.")
    checks: list[Check] = []
    unchecked: list[str] = []

    def check(name: str, changes: Callable[[], Iterable[str]], fine: str) -> bool:
        try:
            found = list(changes())
        except (MemoryError, OSError):
            raise
        except Exception:  # noqa: BLE001 - an edited record can break any step that follows it
            found = ["values that no audit can have written"]
        detail = f"These do not match the record: {'; '.join(found)}." if found else fine
        checks.append(Check(name, not found, None, detail))
        return not found

    check("checksum", lambda: _damaged(folder, result), "The files are whole.")
    follows = check(
        "verdict",
        lambda: recheck_record.changes(result),
        f"The plan, the verdict and all figures follow from the options, the scores and the "
        f"rules of format {result.format}.",
    )
    if (
        check("report", lambda: report_changes(folder, result, unchecked), "It shows this result.")
        and unchecked
    ):
        checks.pop()  # only a report that was compared whole has passed
    if follows and result.seal is not None:
        checks += _dating(recheck_record.timestamp(result), unchecked)

    if has_data and follows:
        case = recheck_data.reopen(result, Sources(published, private, sealed=sealed))
        fine = "The sets, the controls and the items of each look match."
        if check("data", lambda: recheck_data.changes(result, case, unchecked), fine) and (
            model is not None
        ):
            given = {"processor": processor, "served_name": served_name, "device": device}
            options = recheck_model.options_of(result, case, trust_code=trust_code, **given)
            found, fine = recheck_model.rerun(result, case, model, reference, options, yes)
            check("model", lambda: found, fine)
    unchecked += _beyond_reach(result, {one.name for one in checks}, reference is not None)
    return Recheck(all(one.passed for one in checks), result.verdict, checks, unchecked)


def _damaged(folder: PathLike, result: VerifyResult) -> list[str]:
    whole = checksum(read_record(folder), result.scores) == result.checksum
    return [] if whole else ["result.json or scores.parquet"]


def _dating(stamp: Timestamp | None, unchecked: list[str]) -> list[Check]:
    if stamp is None:
        unchecked.append(
            "When the seal was made. It has no timestamp, and counts only if a third party dated "
            "it before the model was made."
        )
        return []
    unchecked.append(
        f"That the model was made after {stamp.date}. If not, the seal does not count."
    )
    if not stamp.trusted:
        unchecked.append(
            "That the authority is who it says: no root certificate of this machine vouches for "
            "it, so the owner could have made it up. Ask it for its certificate's SHA-256."
        )
    detail = (
        f"The seal was dated {stamp.date} by {stamp.authority!r}, whose signature holds. Its "
        f"certificate's SHA-256 is {stamp.certificate}."
    )
    return [Check("timestamp", True, None, detail)]


def _beyond_reach(result: VerifyResult, done: set[str], has_reference: bool) -> list[str]:
    limits = {
        "The sets, seal and controls: give --sealed, or both sets.": "data" not in done,
        "That the model gives these scores: give --model and the data.": "model" not in done,
        "The reference's scores, and so the p-value: give --reference with --model.": (
            result.reference is not None and not has_reference
        ),
        "What the reference was trained on.": result.reference is not None,
        "That this was the only audit. Without the sealed design, its options were the auditor's "
        "to choose.": result.design != "sealed",
        "The model's health, clumsy wording and unlearning, which format 1 does not test. Anyone "
        "can still write that format, so ask for a new run of `verify`.": result.format == 1,
        "Names, notes, query counts and the audit's date, which are the auditor's word.": True,
    }
    return [sentence for sentence, applies in limits.items() if applies]
