"""What each design needs before it accuses."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.audits.toy import Toy, texts
from trainedon import InputError, verify
from trainedon.audits.verdict import MARGIN, judge
from trainedon.results.verify import Controls, Rules
from trainedon.stats.looks import look_sizes, look_weights

PUBLISHED, PRIVATE = texts(300, 1), texts(300, 2)


def failed(result):
    return [check.name for check in result.checks if not check.passed]


@pytest.mark.parametrize("access", ["head", "tokens", "pooled"])
def test_the_guilty_are_found_and_the_innocent_are_not(access):
    guilty = verify(Toy(PUBLISHED), PUBLISHED, PRIVATE, random_split=True, access=access)
    assert (guilty.verdict, guilty.design, guilty.access) == ("trained-on", "declared", access)
    assert 0 < guilty.effect_interval[0] < guilty.effect
    assert len(guilty.looks) < len(guilty.plan.sizes)

    innocent = verify(Toy(), PUBLISHED, PRIVATE, random_split=True, access=access)
    assert innocent.verdict == "no-evidence"
    assert 0.2 < innocent.detectable_effect < 0.6
    assert f"{innocent.detectable_effect:.2f}" in innocent.reason


def test_embeddings_count_both_ways_and_the_head_one_way():
    backwards = Toy(PUBLISHED, gain=-2)
    tokens = verify(backwards, PUBLISHED, PRIVATE, random_split=True, access="tokens")
    assert (tokens.verdict, tokens.effect < 0) == ("trained-on", True)
    head = verify(backwards, PUBLISHED, PRIVATE, random_split=True)
    assert (head.verdict, len(head.looks)) == ("inconclusive", 1)
    assert "swapped" in head.reason and "unlearn" in head.reason


def test_an_early_stop_hides_no_published_set_that_is_harder():
    """At the first look such a gap rules out training, and is not yet clear itself."""
    rng = np.random.default_rng(0)
    found = [simulated(rng, 1000, 1000, -0.45, two_sided=False).verdict for _ in range(30)]
    assert found.count("no-evidence") <= 3
    innocent = [simulated(rng, 128, 128, 0, two_sided=False).verdict for _ in range(300)]
    assert innocent.count("inconclusive") <= 2


def test_an_undeclared_split_accuses_on_a_large_gap_only():
    strong = verify(Toy(PUBLISHED), PUBLISHED, PRIVATE)
    assert (strong.verdict, strong.design) == ("trained-on", "observational")
    assert strong.hidden_shift > MARGIN

    weak = Toy(PUBLISHED, gain=0.45)
    assert verify(weak, PUBLISHED, PRIVATE, random_split=True).verdict == "trained-on"
    undeclared = verify(weak, PUBLISHED, PRIVATE)
    assert (undeclared.verdict, failed(undeclared)) == ("inconclusive", ["margin"])
    assert "--random-split" in undeclared.reason


@pytest.mark.parametrize("random_split", [False, True])
@pytest.mark.parametrize("seen", [PUBLISHED, []], ids=["gap", "no gap"])
def test_sets_that_differ_get_no_verdict_whatever_the_user_says(random_split, seen):
    result = verify(Toy(seen), PUBLISHED, texts(300, 2, words=(16, 26)), random_split=random_split)
    assert (result.verdict, result.design) == ("inconclusive", "observational")
    assert "length" in result.reason
    assert "not yet public, `trainedon holdout`" in result.reason


def test_strata_compare_like_with_like():
    def mixed(short, long, seed):
        both = texts(short, seed) + texts(long, seed + 1, words=(25, 35))
        return pd.DataFrame({"text": both, "source": ["a"] * short + ["b"] * long})

    published, private = mixed(220, 80, 1), mixed(80, 220, 3)
    assert verify(Toy(published["text"]), published, private).verdict == "inconclusive"
    guilty = verify(Toy(published["text"]), published, private, stratify="source")
    assert guilty.verdict == "trained-on"
    easy = Toy([*published["text"][:220], *private["text"][:80]])
    assert verify(easy, published, private, stratify="source").verdict == "no-evidence"


def test_every_look_takes_both_sets_from_the_same_strata():
    sets = [pd.DataFrame({"text": side, "pair": range(300)}) for side in (PUBLISHED, PRIVATE)]
    for access in ("head", "tokens"):
        options = {"random_split": True, "stratify": "pair", "max_queries": 700, "access": access}
        result = verify(Toy(PUBLISHED), *sets, **options)
        assert (result.scores.groupby("stratum")["set"].nunique() == 1).sum() <= 1
        assert (result.verdict, result.detectable_effect > 0.3) == ("trained-on", True)


def test_strata_that_barely_overlap_give_no_verdict():
    published = pd.DataFrame({"text": PUBLISHED, "source": ["a"] * 297 + ["b"] * 3})
    private = pd.DataFrame({"text": PRIVATE, "source": ["b"] * 297 + ["a"] * 3})
    with pytest.raises(InputError, match="only 6 published items"):
        verify(Toy(PUBLISHED), published, private, stratify="source")


def test_a_reference_adds_power():
    model, options = Toy(PUBLISHED, gain=0.5), {"random_split": True}
    alone = verify(model, PUBLISHED, PRIVATE, **options)
    options |= {"reference": Toy(name="other"), "clean_reference": True}
    helped = verify(model, PUBLISHED, PRIVATE, **options)
    assert helped.verdict == "trained-on"
    assert helped.queries < alone.queries


@pytest.mark.parametrize(("access", "seen"), [("head", PRIVATE), ("tokens", PUBLISHED)])
def test_a_reference_that_saw_a_set_frames_nobody(access, seen):
    reference = Toy(seen, gain=1, name="other")
    result = verify(
        Toy(), PUBLISHED, PRIVATE, random_split=True, access=access, reference=reference
    )
    assert result.p_value <= result.alpha
    assert result.verdict == "inconclusive"
    assert "without the reference" in failed(result)


def test_a_reference_that_saw_the_published_set_acquits_nobody():
    reference = Toy(PUBLISHED, gain=2.01)
    result = verify(Toy(PUBLISHED), PUBLISHED, PRIVATE, random_split=True, reference=reference)
    assert result.verdict == "inconclusive"


def test_it_stops_once_any_effect_is_too_small_to_matter():
    result = verify(Toy(), PUBLISHED, PRIVATE, min_effect=0.8)
    assert (result.verdict, len(result.looks)) == ("no-evidence", 1)


def simulated(rng, published, private, effect, scores=1, alpha=0.05, two_sided=True):
    sizes = look_sizes(published, private, 10**6)
    rank = np.r_[np.arange(published), np.arange(private)]
    ours = np.arange(len(rank)) < published
    columns = {"set": np.where(ours, "published", "private"), "unit": np.arange(len(rank))}
    columns |= {
        f"score:{i}": rng.exponential(size=len(rank)) - effect * ours for i in range(scores)
    }
    table = pd.DataFrame(columns | {"stratum": 0})
    controls = Controls(0.5, 1.0, [], 0.0, 0.01, 1.0)
    weights = look_weights(len(sizes))
    rules = Rules(
        alpha, 0, sizes, weights, two_sided, False, 0.03, MARGIN, "declared", False, controls
    )
    return judge(rules, ((table[rank < np.where(ours, *size)], 0) for size in sizes))


@pytest.mark.parametrize(("published", "private", "scores"), [(256, 256, 3), (50, 5000, 1)])
def test_all_looks_and_scores_together_keep_alpha(published, private, scores):
    rng = np.random.default_rng(0)
    accused = sum(
        simulated(rng, published, private, 0, scores).verdict == "trained-on" for _ in range(250)
    )
    assert stats.binomtest(accused, 250, 0.05, alternative="greater").pvalue > 0.05


def test_the_sequence_has_the_power_that_it_reports():
    rng = np.random.default_rng(0)
    effect = simulated(rng, 256, 256, 0).detectable_effect
    found = [simulated(rng, 256, 256, effect).verdict == "trained-on" for _ in range(80)]
    assert np.mean(found) >= 0.7
