"""The work on one suspect of a sweep, here or on a worker. A failure becomes its reason."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from trainedon.audits.audit import open_audit
from trainedon.audits.case import Case
from trainedon.audits.sweep_suspects import address_of, is_served
from trainedon.audits.verify import require_consent
from trainedon.errors import TrainedOnError
from trainedon.folders import PathLike
from trainedon.models.encoder import ModelOptions
from trainedon.results.verify import Preview, VerifyResult

Value = TypeVar("Value")
_SMALL_JOB = 1.0  # CPU seconds; no large model loads in less, and collecting takes a third of it


@dataclass(frozen=True)
class Failure:
    reason: str


@dataclass(frozen=True, eq=False)
class Planned:
    preview: Preview
    item_ids: np.ndarray


@dataclass(frozen=True, eq=False)
class Job:
    """All that the suspects share."""

    case: Case
    options: ModelOptions
    reference: Any
    cache: PathLike | None

    def sends_items(self, model: Any) -> bool:
        return is_served(model) or is_served(self.reference)

    def plan(self, model: Any) -> Planned | Failure:
        """Open the model, and give it no item."""

        def planned() -> Planned:
            with open_audit(self.case, model, self.reference, self.options, None) as audit:
                return Planned(audit.preview(), audit.item_ids())

        return self.attempt(planned, model)

    def run(self, model: Any, agreed: bool = False) -> VerifyResult | Failure:
        """`agreed` is the user's consent to send items to a server."""

        def audited() -> VerifyResult:
            started = time.perf_counter()
            with open_audit(self.case, model, self.reference, self.options, self.cache) as audit:
                require_consent(audit.preview(), agreed)
                return audit.run(started)

        return self.attempt(audited, model)

    def attempt(self, work: Callable[[], Value], model: Any) -> Value | Failure:
        """Keep only the words of an error: its traceback would keep the model in memory."""
        started = time.process_time()
        try:
            return work()
        except TrainedOnError as error:
            reason = self._redacted(str(error), model)
        except Exception as error:  # noqa: BLE001 - one suspect must not end the others' audits
            reason = (
                f"It raised {type(error).__name__}, whose words are left out because they may "
                "repeat an item. `trainedon verify` on this model shows more."
            )
        finally:
            # Weights in a reference cycle would otherwise outlast the next model's loading.
            if time.process_time() - started > _SMALL_JOB:
                gc.collect()
        return Failure(reason.encode(errors="backslashreplace").decode())

    def _redacted(self, text: str, model: Any) -> str:
        for address in filter(None, map(address_of, (model, self.reference))):
            text = address.redact(text)
        return text
