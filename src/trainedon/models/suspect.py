"""An encoder under audit: its queries are counted, its answers checked, and its work kept."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial

import numpy as np

from trainedon.errors import ModelError
from trainedon.models import probe
from trainedon.models.cache import Cache, cache_key
from trainedon.models.encoder import Access, Encoder, ModelOptions, Query
from trainedon.results.common import versions

# Jitter, as a share of the spread between inputs, can hide an effect but never make one.
_JITTER_FOR_A_NO = 0.1
_JITTER_FOR_ANY_VERDICT = 0.5
_LEAST_DRIFT = 0.02  # rounding on other hardware stays below it
_CONFIRMED = 4


class Suspect:
    """What methods query. Call `start` first, `check` between looks and `finish` at the end."""

    def __init__(
        self, encoder: Encoder, options: ModelOptions, access: Access, cache: Cache | None = None
    ) -> None:
        self.encoder = encoder
        self.kind = options.kind
        self.device = options.device
        self.access = access
        self.jitter = 0.0
        self.drift = 0.0
        self.one_by_one = False  # whether each query goes in a request of its own
        self._cache = cache
        self._spent = 0
        self._options = options
        self._generation = ""  # tells apart the models that one server has served
        self._confirmed = False  # whether cached answers have been tried on the model
        self._signature = np.empty((0, 0))

    @cached_property
    def _key(self) -> str:
        """What a live processor does is in the preparer's settings, and in each item's own key."""
        encoder = self.encoder
        shaping = self._options.shaping() | {"processor": None, "precision": encoder.precision}
        settings = encoder.preparer.settings
        return cache_key(encoder.fingerprint, shaping, settings, self.access, versions())

    @property
    def queries(self) -> int:
        """Inputs that the result rests on, whether they were asked now or in an earlier run."""
        return self._spent + self.encoder.extra_queries()

    @property
    def width(self) -> int:
        """The length of the model's vectors."""
        return self._signature.shape[1]

    def ask(self, queries: Sequence[Query], output: Access | None = None) -> list[np.ndarray]:
        batches = [[query] for query in queries] if self.one_by_one else [queries]
        answers = [one for some in batches for one in self.encoder.run(some, output or self.access)]
        self._spent += len(queries)
        if not all(answer.size and np.isfinite(answer).all() for answer in answers):
            raise ModelError(
                f"{self.encoder.name} returned NaN, infinite or empty outputs, so there is no "
                "verdict. Check its weights; if it runs in half precision, run it in float32."
            )
        widths = {answer.shape[-1] for answer in answers} | {self.width}
        if (output or self.access) != "head" and len(widths - {0}) > 1:
            raise ModelError(
                f"{self.encoder.name} returned vectors of lengths {sorted(widths - {0})}, so "
                "there is no verdict. Check that one model answers all requests."
            )
        return answers

    @contextmanager
    def singly(self) -> Iterator[None]:
        before, self.one_by_one = self.one_by_one, True
        try:
            yield
        finally:
            self.one_by_one = before

    def ask_once(self, queries: Sequence[Query]) -> list[np.ndarray]:
        """`ask`, keeping the answers themselves in the cache."""
        keys = [(one.sample.values, one.sample.text, one.hidden) for one in queries]
        return self.remember(keys, 1, lambda missing: self.ask([queries[i] for i in missing]))

    def remember(
        self,
        keys: Sequence[tuple[object, ...]],
        cost: int,
        compute: Callable[[list[int]], Sequence[np.ndarray]],
    ) -> list[np.ndarray]:
        """An array for each key, worth `cost` queries. `compute` gets the positions not cached."""
        if self._cache is None:
            return list(compute(list(range(len(keys)))))
        names = [cache_key(self._key, self._generation, *key) for key in keys]
        found = {name: kept for name in names if (kept := self._cache.get(name)) is not None}
        if found and self.encoder.opaque and not self._confirmed:
            self._confirmed = True
            sample = [position for position, name in enumerate(names) if name in found][:_CONFIRMED]
            if not self._as_before([found[names[i]] for i in sample], partial(compute, sample)):
                self._generation = uuid.uuid4().hex
                self._record("running")
                return self.remember(keys, cost, compute)
        missing = [position for position, name in enumerate(names) if name not in found]
        self._spent += cost * (len(names) - len(missing))
        if missing:
            fresh = dict(zip((names[i] for i in missing), compute(missing), strict=True))
            self._cache.put(fresh)
            found |= fresh
        return [found[name] for name in names]

    def _as_before(
        self, kept: list[np.ndarray], compute: Callable[[], Sequence[np.ndarray]]
    ) -> bool:
        """Two models can agree on the probe and differ on real items, as when one cuts them."""
        spent = self._spent
        before, now = (np.concatenate(one, axis=None) for one in (kept, list(compute())))
        self._spent = spent  # they are counted as cached
        allowed = max(3 * self.jitter, _LEAST_DRIFT / 2) * np.linalg.norm(before)
        return before.shape == now.shape and bool(np.linalg.norm(now - before) <= allowed)

    def remember_step(
        self, key: tuple[object, ...], compute: Callable[[], np.ndarray]
    ) -> np.ndarray:
        """The same for one array, whose cost is known only once it has been computed."""
        if self._cache is None:
            return compute()
        name, before = cache_key(self._key, self._generation, *key), self._spent
        value, cost = self._cache.get(name), self._cache.get(f"{name}/cost")
        if value is None or cost is None:
            value = compute()
            self._cache.put({name: value, f"{name}/cost": np.array(self._spent - before)})
        else:
            self._spent += int(cost)
        return value

    def start(self) -> None:
        """Ask the probe twice, and stop if the model is constant or unsteady."""
        self._signature, again = self._probe(), self._probe(probe.OTHER_ORDER)
        if probe.is_reordered(self._signature, again):
            self.one_by_one = True
            self._signature, again = self._probe(), self._probe()
        self.jitter = probe.change(self._signature, again)
        if self.access != "pooled" and not np.ptp(self._signature, axis=0).any():
            raise self.constant()
        self.require_steady(_JITTER_FOR_ANY_VERDICT)
        if self.encoder.opaque and self._cache is not None:
            self._resume(self._cache)

    def require_steady(self, most: float = _JITTER_FOR_A_NO) -> None:
        if self.jitter > most:
            raise ModelError(
                f"{self.encoder.name} answers the same input differently each time, by "
                f"{self.jitter:.0%} of the difference between inputs. That could hide an effect, "
                "so there is no verdict. Turn off its dropout, sampling or added noise."
            )

    def check(self) -> None:
        """Stop if the model is no longer the one that `start` saw."""
        self.drift = max(self.drift, probe.change(self._signature, self._probe()))
        if self._moved(self.drift):
            self.forget()
            raise self._swapped("during the audit")

    def forget(self) -> None:
        """Let no later run use what a server answered in this one."""
        self._record("spoilt")
        self._cache = None

    def finish(self) -> None:
        self._record("finished")

    def constant(self) -> ModelError:
        return ModelError(
            f"{self.encoder.name} gives the same output whatever the input or its mask, so there "
            "is no verdict. Check that its weights are loaded and that it returns embeddings, "
            "logits or probabilities."
        )

    def _probe(self, order: Sequence[int] = range(probe.QUERIES)) -> np.ndarray:
        queries = probe.probe_queries(self.encoder.preparer, self.kind)
        answers = self.ask([queries[i] for i in order], "tokens" if self.access == "head" else None)
        return probe.signature(answers)[np.argsort(order)]

    def _moved(self, change: float) -> bool:
        return change > max(3 * self.jitter, _LEAST_DRIFT)

    def _resume(self, cache: Cache) -> None:
        """Reuse a server's cached answers only if it still answers the probe as it did then."""
        state, signature = cache.get(f"{self._key}/state"), cache.get(f"{self._key}/probe")
        generation, status = ("", "spoilt") if state is None else state.tolist()
        same = signature is not None and not self._moved(probe.change(signature, self._signature))
        if status == "running" and not same:
            self.forget()
            raise self._swapped("since the interrupted run")
        self._generation = generation if same and status != "spoilt" else uuid.uuid4().hex
        self._record("running")

    def _record(self, status: str) -> None:
        if self.encoder.opaque and self._cache is not None:
            state = np.array([self._generation, status])
            self._cache.put({f"{self._key}/state": state, f"{self._key}/probe": self._signature})

    def _swapped(self, when: str) -> ModelError:
        return ModelError(
            f"{self.encoder.name} changed {when}: a fixed probe gets other answers. There is no "
            "verdict, and the scores so far are dropped. Run the command again once the model "
            "is stable."
        )
