"""The default method: compare the target with references that never saw the origin.

References train on queried and proxy origins alike. That keeps the two kinds exchangeable, and
brings the references' mean closer to the target than proxy origins alone would.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from trainedon.shadows.evidence import gradient_agreement, origin_evidence, scales
from trainedon.shadows.learner import Rows
from trainedon.shadows.plan import FOLDS, deal
from trainedon.shadows.references import Audit, Reference, Scores, train_references

_FEWEST_MEMBERS = 3  # proxy origins in one reference


def gain_scores(audit: Audit, rng: np.random.Generator) -> tuple[Scores, list[Reference]]:
    learner, plan = audit.learner, audit.plan
    count = audit.knobs.references or learner.references
    proxies, queried = int(plan.proxy.sum()), int((~plan.proxy).sum())
    hand = min(max(round(_share(audit) * proxies), _FEWEST_MEMBERS), proxies // 2)
    members = deal(plan.proxy, hand, count, rng)
    members |= deal(~plan.proxy, hand * queried // proxies, count, rng)
    probe = partial(gradient_agreement, views=[np.ones_like(audit.fresh), audit.fresh])
    references = train_references(audit, members, rng, keep=2, probe=probe)

    judges = _Judges(audit, references, rng)
    agreement = probe(learner, learner.model, audit.scored, audit.target)[0]
    on_target = judges.judge_target(agreement)
    played = np.stack([judges.judge_reference(index) for index in range(count)])
    return _combine(on_target, played, members, audit), references


def _share(audit: Audit) -> float:
    """The share of all origins that makes a training set as large as the target's."""
    if known := audit.learner.training_rows:
        return known / audit.plan.trained.sum()
    return audit.plan.proxy.mean() / 2


class _Judges:
    """Holds, for each origin, the sum over the references that never saw it."""

    def __init__(self, audit: Audit, references: list[Reference], rng: np.random.Generator) -> None:
        self.audit, self.references, self.task = audit, references, audit.learner.task
        self.blind = ~np.stack([reference.members for reference in references])  # (K, G)
        self.count = self.blind.sum(0)
        self.total: Any = sum(
            scales(self.task, reference.outputs) * blind[audit.scored.origin, None]
            for reference, blind in zip(references, self.blind, strict=True)
        )
        self.agreement = np.stack([reference.probed for reference in references], axis=1)
        self.fresh = audit.scored.take(audit.fresh)
        # A reference that plays the target cannot judge itself. Where it saw the origin and so is
        # no judge anyway, this one steps down, lest the number of judges give the answer away.
        self.spare = np.argmax(self.blind * (1 + rng.random(self.blind.shape)), axis=0)
        self.spare_scales = scales(self.task, self._spare_outputs())

    def _spare_outputs(self) -> np.ndarray:
        outputs = np.empty_like(self.audit.target[self.audit.fresh])
        for index, reference in enumerate(self.references):
            mine = self.spare[self.fresh.origin] == index
            outputs[mine] = reference.outputs[self.audit.fresh][mine]
        return outputs

    def judge_target(self, agreement: np.ndarray) -> np.ndarray:
        rows = self.audit.scored
        usual = self.total / self.count[rows.origin, None].astype(np.float32)
        agreement = agreement - (self.agreement[0] * self.blind).sum(0) / self.count
        own = scales(self.task, self.audit.target)
        return self._evidence(own, usual, agreement, rows, self.audit.plan.proxy)

    def judge_reference(self, index: int) -> np.ndarray:
        rows, blind, others = self.fresh, self.blind[index], self.count - 1
        own = scales(self.task, self.references[index].outputs[self.audit.fresh])
        leaving = np.where(blind[rows.origin, None], own, self.spare_scales)
        usual = (self.total[:, self.audit.fresh] - leaving) / others[rows.origin, None]
        agreements = self.agreement[1]
        left = agreements[np.where(blind, index, self.spare), np.arange(len(blind))]
        agreement = agreements[index] - ((agreements * self.blind).sum(0) - left) / others
        return self._evidence(own, usual, agreement, rows, self.audit.plan.proxy & blind)

    def _evidence(
        self,
        own: np.ndarray,
        usual: np.ndarray,
        agreement: np.ndarray,
        rows: Rows,
        absent: np.ndarray,
    ) -> np.ndarray:
        """(G, F), centred on absent origins, and as noisy for few rows as for many."""
        count = len(absent)
        evidence = np.column_stack([origin_evidence(self.task, own, usual, rows, count), agreement])
        sizes = np.bincount(rows.origin, minlength=count)
        return (evidence - np.median(evidence[absent], axis=0)) * np.sqrt(sizes)[:, None]


def _combine(
    on_target: np.ndarray, played: np.ndarray, members: np.ndarray, audit: Audit
) -> Scores:
    """Learn on the references how to weigh the evidence; each origin is scored by other folds."""
    proxy, fold = audit.plan.proxy, audit.plan.fold
    target, rehearsed = np.zeros(len(proxy)), np.zeros(members.shape)
    for turn in range(FOLDS):
        mine, lessons = fold == turn, proxy & (fold != turn)
        combiner = make_pipeline(
            StandardScaler(), LogisticRegression(C=0.05, class_weight="balanced")
        )
        combiner.fit(np.concatenate(played[:, lessons]), members[:, lessons].ravel())
        target[mine] = combiner.decision_function(on_target[mine])
        scores = combiner.decision_function(np.concatenate(played[:, mine]))
        rehearsed[:, mine] = scores.reshape(len(members), -1)
    return Scores(target, rehearsed[members & proxy], rehearsed[~members & proxy])
