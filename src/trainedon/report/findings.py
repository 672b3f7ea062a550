"""A `verify` result in plain sentences, which the terminal and the page share."""

from __future__ import annotations

from trainedon.report.words import probability
from trainedon.results.verify import VerifyResult

HEADLINES = {
    "trained-on": "Evidence that the model was trained on the published set",
    "no-evidence": "No evidence that the model was trained on the published set",
    "inconclusive": "This audit cannot say whether the model was trained on the published set",
}
DESIGNS = {
    "sealed": "A random split that trainedon drew and sealed.",
    "declared": "The auditor's statement that the two sets are a random split.",
    "observational": "The assumption that the sets differ in no way that the controls missed.",
}
ACCESS = {
    "head": "the model's own pre-training head",
    "tokens": "only the model's embeddings, one for each word piece or patch",
    "pooled": "only one output vector for each item",
}

# What the baselines score. They hide nothing, so for them "easier" means "more familiar".
SCORED = {
    "di4ssl": "how unusual its embedding is among those of other published items",
    "partcrop": "how weakly small crops of it single out their own place in it",
}


def rests_on(result: VerifyResult) -> str:
    if result.method == "ctrl":
        return "A trigger that trainedon drew at random and sealed."
    return DESIGNS[result.design]


def dated(result: VerifyResult) -> str:
    date = f"Its timestamp says {result.seal_date}." if result.seal_date else "It has no timestamp."
    return f"It counts only if a third party dated it before the model was made. {date}"


def is_significant(result: VerifyResult) -> bool:
    return result.p_value <= result.alpha


def stopped_early(result: VerifyResult) -> bool:
    """True if a clear answer ended the run before its last planned look."""
    return is_significant(result) and len(result.looks) < len(result.plan.weights)


def interval(bounds: tuple[float, float]) -> str:
    return f"{bounds[0]:+z.2f} to {bounds[1]:+z.2f}"


def gap(result: VerifyResult) -> str:
    """The effect, with its direction and its interval."""
    if result.method == "ctrl":
        return (
            f"The model reacted to the published trigger {abs(result.effect):.2f} standard "
            f"deviations {'more' if result.effect >= 0 else 'less'} than to the average decoy."
        )
    direction = "easier" if result.effect >= 0 else "harder"
    return (
        f"Published {result.kind}s were {abs(result.effect):.2f} standard deviations {direction} "
        f"for the model than private ones. The true effect is likely to lie from "
        f"{interval(result.effect_interval)}, where plus means easier."
    )


def chance(result: VerifyResult) -> str:
    """The p-value, and what it says."""
    numbers = f"(p = {probability(result.p_value)}; a finding needs {result.alpha:g} or less)"
    if is_significant(result):
        return f"Chance alone is an unlikely cause {numbers}."
    if result.effect_interval[1] < 0 and not result.two_sided and result.method != "ctrl":
        return f"Training would make them easier, so that is no evidence {numbers}."
    return f"Chance alone could explain that {numbers}."


def missed(result: VerifyResult) -> str:
    """What a run without a finding leaves open."""
    return (
        f"This does not clear the model: an effect of {result.detectable_effect:.2f} standard "
        "deviations would have been found 4 times in 5, and a smaller one less often."
    )


def cautions(result: VerifyResult) -> list[str]:
    """What a reader must know before quoting the effect."""
    lines = []
    if is_significant(result) and result.two_sided and result.effect < 0:
        lines.append(
            "Harder counts too: training can move embeddings either way, so this test was set "
            "beforehand to look both ways."
        )
    if stopped_early(result):
        lines.append(
            "The audit stopped at its first clear answer, so the measured effect is biased upward "
            "in size. The p-value and the interval allow for that."
        )
    if is_significant(result) and result.hidden_shift is not None:
        lines.append(
            f"A hidden shift of {result.hidden_shift:.2f} standard deviations would erase this "
            "evidence: a gap of that size between the sets, with a cause other than training."
        )
    return lines


def left_out(skipped: dict[str, int]) -> str:
    return "; ".join(f"{reason}: {count:,}" for reason, count in skipped.items()) or "none"
