"""`verify` from Python: what it counts, what it refuses and what it leaves behind."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

from tests.audits.toy import Toy, texts
from tests.models import tiny
from trainedon import InputError, ModelError, verify
from trainedon.results.files import as_record

PUBLISHED, PRIVATE = texts(150, 1), texts(150, 2)


def figures(result):
    return {k: v for k, v in as_record(result).items() if k not in ("seconds", "date", "checksum")}


@pytest.mark.parametrize("access", ["head", "tokens", "pooled"])
def test_queries_are_counted_and_the_dry_run_foresees_them(access):
    model = Toy()
    preview = verify(model, PUBLISHED, PRIVATE, access=access, dry_run=True)
    assert not model.asked
    result = verify(model, PUBLISHED, PRIVATE, access=access)
    assert result.queries == len(model.asked) <= preview.max_queries < result.queries + 600
    assert [look.queries for look in result.looks] == [look[2] for look in preview.looks]
    assert len(result.scores) == 300 - preview.fitted


@pytest.mark.parametrize("access", ["head", "tokens"])
def test_the_query_limit_holds(access):
    model = Toy()
    result = verify(model, PUBLISHED, PRIVATE, access=access, max_queries=700)
    assert 550 < len(model.asked) <= 700
    assert "--max-queries" in result.notes[-1]
    with pytest.raises(InputError, match="Raise --max-queries"):
        verify(model, PUBLISHED, PRIVATE, access=access, max_queries=100)


def test_row_order_and_format_change_nothing_and_the_seed_does(tmp_path):
    pd.DataFrame({"Text": PUBLISHED[::-1]}).to_csv(tmp_path / "a.csv")
    model = Toy(PUBLISHED)
    first = verify(model, PUBLISHED, PRIVATE, access="tokens")
    again = verify(model, tmp_path / "a.csv", PRIVATE[::-1], access="tokens")
    pd.testing.assert_frame_equal(first.scores, again.scores)
    assert (first.p_value, first.checks) == (again.p_value, again.checks)
    assert verify(model, PUBLISHED, PRIVATE, access="tokens", seed=1).effect != first.effect


@pytest.mark.parametrize("access", ["head", "tokens"])
def test_no_score_depends_on_which_set_an_item_is_in(access):
    both = PUBLISHED + PRIVATE
    first, second = (
        verify(Toy(), *sets, access=access).scores.set_index("id")["adjusted"].sort_index()
        for sets in ((PUBLISHED, PRIVATE), (both[::2], both[1::2]))
    )
    pd.testing.assert_series_equal(first, second)


def test_the_sets_reach_a_server_shuffled_together():
    model = Toy()
    model.host = "127.0.0.1"
    published = texts(600, 1)
    result = verify(model, published, PRIVATE, yes=True, random_split=True)
    private = np.array([text in PRIVATE for text in model.asked[: result.looks[-1].queries]])
    assert all(0.1 < part.mean() < 0.3 for part in np.array_split(private, 4))


def test_it_prints_and_writes_nothing_unless_asked(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    verify(Toy(), PUBLISHED, PRIVATE)
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())


def test_the_files_hold_no_item_and_are_never_overwritten(tmp_path):
    model = Toy(PUBLISHED)
    result = verify(model, PUBLISHED, PRIVATE, out=tmp_path)
    stored = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert set(stored) == {"result.json", "scores.parquet", "report.html"}
    assert json.loads(stored["result.json"])["verdict"] == result.verdict
    shown = b"".join(stored.values()).decode("latin-1") + result.scores.to_csv()
    assert not any(text in shown for text in PUBLISHED + PRIVATE)

    model.asked.clear()
    with pytest.raises(InputError, match="never overwrites"):
        verify(model, PUBLISHED, PRIVATE, out=tmp_path)
    assert not model.asked
    assert stored == {path.name: path.read_bytes() for path in tmp_path.iterdir()}


@pytest.mark.parametrize("access", ["head", "tokens", "pooled"])
@pytest.mark.parametrize("kind", ["text", "image"])
def test_real_architectures_are_audited_and_handed_back_unchanged(kind, access):
    model = (tiny.text_model() if kind == "text" else tiny.image_model()).train()
    processor = tiny.tokenizer() if kind == "text" else tiny.image_processor()
    items = (tiny.texts if kind == "text" else tiny.images)(80)
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    results = [
        verify(model, items[:40], items[40:], processor=processor, access=access, set=knobs)
        for knobs in ({}, {"batch_size": 7})
    ]
    assert [result.verdict for result in results] == ["inconclusive"] * 2  # random weights
    assert results[0].effect == pytest.approx(results[1].effect, abs=1e-3)
    assert model.training
    assert all(torch.equal(before[name], one) for name, one in model.state_dict().items())


def test_the_smallest_set_gives_up_no_item_for_fitting():
    assert verify(Toy(), PUBLISHED, PRIVATE[:20], access="tokens").sets["private"].tested == 20
    with pytest.raises(InputError, match="to fit on"):
        verify(Toy(), PUBLISHED[:21], PRIVATE[:20], access="tokens")


def test_long_texts_are_cut_and_counted():
    result = verify(Toy(), texts(40, 1, words=(70, 80)), PRIVATE)
    assert (result.sets["published"].truncated, result.sets["private"].truncated) == (40, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"private": PRIVATE[:19]}, "private set .* has 19 usable items.* at least 20"),
        ({"private": PUBLISHED}, "150 left out: has a copy"),
        ({"private": tiny.images(30)}, "holds texts .* holds images"),
        ({"private": None}, "--published and --private, or --sealed"),
        ({"sealed": "somewhere"}, "--sealed holds both sets"),
        ({"alpha": 0.9, "access": "all"}, "--alpha must be .* --access must be"),
        ({"method": "best"}, "--method must be one of auto"),
        ({"set": {"mask": 3}}, "no knob mask.* masks"),
        ({"set": {"masks": "many"}}, "masks=many"),
        ({"clean_reference": True}, "describes a --reference"),
        ({"reference": Toy()}, "the suspect itself"),
    ],
)
def test_bad_input_stops_before_any_query(options, message):
    model = Toy()
    with pytest.raises(InputError, match=message):
        verify(model, **{"published": PUBLISHED, "private": PRIVATE} | options)
    assert not model.asked


def test_access_is_the_most_that_is_used():
    model = Toy()
    model.offers = ("pooled",)
    assert verify(model, PUBLISHED, PRIVATE, access="tokens", dry_run=True).access == "pooled"


def test_asking_for_a_head_whose_weights_are_missing_stops():
    model = Toy()
    model.offers, model.withheld = ("tokens", "pooled"), {"head": "it lacks the weights cls.bias"}
    assert verify(model, PUBLISHED, PRIVATE, dry_run=True).access == "tokens"
    with pytest.raises(ModelError, match=r"lacks the weights cls\.bias"):
        verify(model, PUBLISHED, PRIVATE, access="head")


class Faulty(Toy):
    """Passes each answer through `fault` once `after` queries have been asked."""

    def __init__(self, fault, after=0):
        super().__init__()
        self.fault, self.after = fault, after

    def answer(self, query, output):
        answer = super().answer(query, output)
        return self.fault(answer) if len(self.asked) > self.after else answer


def noisy(size):
    rng = np.random.default_rng(0)
    return lambda answer: answer + rng.normal(0, size, answer.shape)


@pytest.mark.parametrize("access", ["head", "tokens", "pooled"])
@pytest.mark.parametrize(
    ("fault", "after", "message"),
    [
        (lambda x: x * np.nan, 0, "NaN"),
        (lambda x: x + np.inf, 500, "infinite"),
        (np.ones_like, 0, "same output"),
        (noisy(3), 0, "differently each time"),
        (lambda x: x * 1.5, 500, "changed during the audit"),
    ],
)
def test_a_broken_model_gets_no_verdict(access, fault, after, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        verify(Faulty(fault, after), PUBLISHED, PRIVATE, access=access, out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_small_jitter_is_reported():
    result = verify(Faulty(noisy(0.003)), PUBLISHED, PRIVATE)
    assert result.checks[-1].name == "probe"
    assert "jittered" in result.checks[-1].detail


def test_noise_hides_no_guilty_model_and_clears_no_other():
    innocent, guilty = (Faulty(noisy(0.15)) for _ in range(2))
    guilty.seen = set(PUBLISHED)
    result = verify(guilty, PUBLISHED, PRIVATE)
    assert (result.verdict, result.checks[-1].figure > 0.1) == ("trained-on", True)
    with pytest.raises(ModelError, match="could hide an effect"):
        verify(innocent, PUBLISHED, PRIVATE)


def interrupt(answer):
    raise KeyboardInterrupt


@pytest.mark.parametrize("options", [{}, {"access": "tokens"}], ids=["head", "tokens"])
def test_an_interrupted_run_resumes_to_the_same_result(options, tmp_path):
    whole = verify(Toy(), PUBLISHED, PRIVATE, **options)
    first, second = Faulty(interrupt, 1000), Toy()
    with pytest.raises(KeyboardInterrupt):
        verify(first, PUBLISHED, PRIVATE, cache=tmp_path, **options)
    assert figures(verify(second, PUBLISHED, PRIVATE, cache=tmp_path, **options)) == figures(whole)
    assert len(first.asked) + len(second.asked) <= whole.queries + 256 + 20


def test_the_cache_follows_weights_data_and_settings(tmp_path):
    def asked(model, private=PRIVATE, **options):
        result = verify(model, PUBLISHED, private, cache=tmp_path, **options)
        return len(model.asked) / result.queries, result.verdict

    assert asked(Toy()) == (1, "no-evidence")
    assert asked(Toy())[0] < 0.04
    assert 0.4 < asked(Toy(), texts(150, 3))[0] < 0.6
    assert asked(Toy(), set={"mask_ratio": 0.3})[0] == 1
    assert asked(Toy(PUBLISHED)) == (1, "trained-on")


def test_a_server_with_new_weights_gets_no_stale_scores(tmp_path):
    def served(model):
        model.opaque = True
        verify(model, PUBLISHED, PRIVATE, cache=tmp_path)
        return len(model.asked)

    with pytest.raises(KeyboardInterrupt):
        served(Faulty(interrupt, 1000))
    with pytest.raises(ModelError, match="changed since the interrupted run"):
        served(Faulty(lambda x: 2 * x))
    assert served(Faulty(lambda x: 2 * x)) > 1500
    assert served(Faulty(lambda x: 2 * x)) <= 80  # the probes, and a few items again
    assert served(Toy()) > 1500
