import numpy as np
import pytest
import torch
from scipy import stats

from tests.audits.toy import Toy, texts
from trainedon import InputError, ModelError, verify
from trainedon.methods import decoders

PUBLISHED, PRIVATE = texts(200, 1), texts(100, 2)
SMALL = {"width": 16, "depth": 1, "heads": 2, "epochs": 6, "draws": 4, "draw_size": 40, "batch": 16}


def audit(model, knobs=(), **options):
    options |= {"method": "dov4mm-fast", "random_split": True, "set": SMALL | dict(knobs)}
    return verify(model, PUBLISHED, PRIVATE, **options)


def test_difficulty_is_equation_3():
    rng = np.random.default_rng(0)
    clean, masked = ([rng.normal(size=(n, 4)).astype("f") for n in (5, 3)] for _ in range(2))
    masks = [np.array([1, 0, 1, 0, 0], bool), np.array([0, 1, 0], bool)]
    decoder = decoders.TransformerDecoder(4, 8, 1, 2, all_tokens=True)
    with torch.no_grad():
        batched = decoders.difficulties(decoder, clean, masked, masks)
        for ours, target, given, mask in zip(batched, clean, masked, masks, strict=True):
            everywhere = torch.ones(1, len(mask), dtype=torch.bool)
            restored = decoder(torch.from_numpy(given)[None], everywhere, None).numpy()
            t_hat = np.broadcast_to(~mask[:, None], target.shape)
            expected = (((restored - target) * ~t_hat) ** 2).sum() / (~t_hat).sum()
            assert float(ours) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("access", ["tokens", "pooled"])
def test_the_papers_statistic_stands_beside_the_verdict(access):
    model = Toy(PUBLISHED, gain=-6 if access == "pooled" else 6)
    result = audit(model, {"learning_rate": 0.02, "epochs": 12}, access=access)
    assert (result.verdict, result.access, len(result.looks)) == ("trained-on", access, 1)
    assert result.queries == len(model.asked)
    draws = result.paper_draws
    expected = stats.ttest_ind(draws.private, draws.published, alternative="greater").pvalue
    assert result.paper_p_value == pytest.approx(expected)
    assert "scaled down to 100 fitted" in result.notes[0]


def test_the_innocent_pass_and_fitted_items_are_published_and_untested():
    model = Toy()
    result = audit(model)
    assert result.verdict == "no-evidence"
    assert set(model.asked[8:700]) <= set(PUBLISHED)
    assert result.sets["published"].tested <= 100
    assert result.queries <= audit(Toy(), dry_run=True).max_queries


@pytest.mark.parametrize(
    "knobs",
    [
        {"difficulty": "raw"},
        {"t_test": "paired"},
        {"decoder_sees": "visible"},
        {"schedule": "cosine"},
    ],
)
def test_the_other_readings_are_options(knobs):
    quick = {"epochs": 1}
    assert audit(Toy(), quick | knobs).paper_p_value != audit(Toy(), quick).paper_p_value


def test_a_rerun_takes_the_decoder_from_the_cache(tmp_path):
    first, model = audit(Toy(), cache=tmp_path), Toy()
    second = audit(model, cache=tmp_path)
    assert len(model.asked) < first.queries / 10
    assert (first.effect, first.paper_p_value, first.queries) == (
        second.effect,
        second.paper_p_value,
        second.queries,
    )


def test_a_query_limit_scales_the_preset():
    model = Toy()
    audit(model, {"fitted": 100}, max_queries=1500)
    assert len(model.asked) <= 1500
    with pytest.raises(InputError, match="multiple of heads"):
        audit(model, {"heads": 3})


def test_a_decoder_too_large_for_memory_says_so(monkeypatch):
    monkeypatch.setattr(decoders, "_padded", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(ModelError, match=r"Memory ran out.*decoder.*--set batch"):
        audit(Toy())
