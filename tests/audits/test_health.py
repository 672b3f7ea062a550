"""A `no-evidence` needs a run that could have seen something."""

import copy
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from tests.audits.toy import Toy, texts
from tests.models import tiny
from trainedon import recheck, verify
from trainedon.audits import health
from trainedon.audits.opening import open_suspect
from trainedon.methods.base import Item
from trainedon.models.encoder import ModelOptions


def sentences(count, seed):
    """Each word is followed by one of three others, which a model learns in a few steps."""
    rng = np.random.default_rng(seed)
    steps = rng.integers(1, 4, (count, 16))
    steps[:, 0] = rng.integers(40, size=count)
    return [" ".join(tiny.WORDS[i % 40] for i in row) for row in steps.cumsum(axis=1)]


def trained(model, loss, steps):
    optimiser = torch.optim.AdamW(model.parameters(), 6e-3)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        for _ in range(steps):
            optimiser.zero_grad()
            loss().backward()
            optimiser.step()
    return model


@pytest.fixture(scope="module")
def bert():
    model = tiny.text_model(num_hidden_layers=1)
    ids = tiny.tokenizer()(sentences(2000, 0), return_tensors="pt")["input_ids"]

    def loss():
        batch = ids[torch.randint(len(ids), (64,))]
        hidden = torch.rand(batch.shape) < 0.2
        return model(batch.masked_fill(hidden, 4), labels=batch.masked_fill(~hidden, -100)).loss

    return trained(model, loss, 400)


def audit(model, change=str, processor=None, **options):
    sets = ([*map(change, sentences(48, seed))] for seed in (1, 2))
    return verify(model, *sets, processor=processor or tiny.tokenizer(), **options)


def noisy(model):
    model = copy.deepcopy(model)
    for weight in model.parameters():
        weight.data += torch.randn(
            weight.shape, generator=torch.Generator().manual_seed(len(weight))
        )
    return model


def renumbered():
    words = tiny.VOCABULARY[5:]
    order = tiny.SPECIALS + [words[i] for i in np.random.default_rng(0).permutation(len(words))]
    return transformers.BertTokenizer(vocab={token: i for i, token in enumerate(order)})


PREAMBLE = " ".join(sentences(4, 3))
FAULTS = {
    "never loaded": (lambda m: {"model": type(m)(m.config)}, "scrambled"),
    "wrecked": (lambda m: {"model": noisy(m)}, "scrambled"),
    "another tokenizer": (lambda m: {"model": m, "processor": renumbered()}, "scrambled"),
    "unknown words": (
        lambda m: {"model": m, "change": lambda t: re.sub("[aeo]", "ж", t)},
        "unknown",
    ),
    "preamble": (
        lambda m: {"model": m, "change": lambda t: f"{PREAMBLE[:220]} {t} {t[::-1]} {t.upper()}"},
        "shared",
    ),
}


@pytest.mark.parametrize("access", ["head", "tokens", "pooled"])
def test_a_sound_innocent_model_is_cleared(bert, access):
    result = audit(bert, access=access)
    assert result.verdict == "no-evidence"
    assert result.health.recognised >= 0.7


@pytest.mark.parametrize("access", ["head", "pooled"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_run_is_inconclusive_and_says_why(bert, fault, access):
    make, words = FAULTS[fault]
    torch.manual_seed(0)
    result = audit(**make(bert), access=access, random_split=True)
    assert [check.name for check in result.checks if not check.passed] == ["health"]
    assert (result.verdict, words in result.reason) == ("inconclusive", True)


def test_a_header_that_only_the_model_cuts_to_clears_nobody(bert):
    def embed(strings):
        batch = tiny.tokenizer()(strings, truncation=True, padding=True, return_tensors="pt")
        return bert.bert(**batch).last_hidden_state.mean(1)

    def headed(text):
        return f"{PREAMBLE} {text} {text[::-1]} {text.upper()}"

    assert audit(embed).verdict == "no-evidence"
    assert audit(embed, headed).verdict == "inconclusive"


def test_a_processor_that_is_not_the_models_own_clears_nobody(bert, tmp_path):
    """With a tenth of its words wrong, the model still feels word order."""
    folder = tiny.save(tmp_path / "bert", bert, tiny.tokenizer())
    vocabulary = tiny.tokenizer().get_vocab()
    for a, b in (("cat", "king"), ("sun", "road")):
        vocabulary[a], vocabulary[b] = vocabulary[b], vocabulary[a]
    assert audit(folder).verdict == "no-evidence"
    result = audit(folder, processor=transformers.BertTokenizer(vocab=vocabulary))
    assert (result.verdict, result.health.recognised > 0.75) == ("inconclusive", True)

    folder, images = (
        tiny.save(tmp_path / "mae", tiny.image_model(), tiny.image_processor()),
        tiny.images(48),
    )
    for processor, doubts in ((tiny.image_processor(), 0), ("imagenet", 1)):
        result = verify(folder, images[:24], images[24:], processor=processor)
        assert len(result.health.doubts) == doubts


def test_an_image_model_must_feel_where_patches_belong():
    def edges(pixels):
        return np.abs(np.diff(pixels, axis=2)).mean(axis=(2, 3))

    def colours(pixels):
        return np.tanh(pixels).mean(axis=(2, 3))

    sets = {"published": tiny.images(40, 1), "private": tiny.images(40, 2), "processor": "imagenet"}
    assert verify(edges, **sets).verdict == "no-evidence"
    assert verify(colours, **sets).verdict == "inconclusive"


@pytest.mark.parametrize("kind", ["text", "image"])
def test_a_head_restores_the_same_parts_of_an_item_and_of_its_scrambled_copy(kind):
    def hidden_parts(query):
        values = query.sample.values
        if kind == "image":
            values = values.reshape(3, 4, 8, 4, 8).sum(axis=(0, 2, 4)).ravel()
            values = np.r_[0, values.round(2)]  # the class token
        return sorted(values[query.hidden])

    model = tiny.text_model() if kind == "text" else tiny.image_model()
    processor = tiny.tokenizer() if kind == "text" else tiny.image_processor()
    content = (
        "Unspellable words, and the cat in a zeppelin." if kind == "text" else tiny.images(1)[0]
    )
    with open_suspect(model, ModelOptions(kind, processor=processor), "auto", "head") as suspect:
        (sample,) = suspect.encoder.preparer.prepare([content])
        (trial,), _ = health._trials([health._light(Item(0, "id", "id", sample, content))])
        real, scrambled = health._pair(suspect, trial, np.random.default_rng(0))
    assert hidden_parts(real) == hidden_parts(scrambled) != []
    assert not np.array_equal(real.hidden, scrambled.hidden)


def test_a_convolutional_network_whose_weights_were_never_loaded_clears_nobody():
    """It feels the seams between scrambled patches without any training."""
    model = transformers.ResNetModel(transformers.ResNetConfig(hidden_sizes=[16], depths=[1]))
    images = tiny.images(48)
    result = verify(model, images[:24], images[24:], processor=tiny.image_processor())
    assert (result.verdict, "before any training" in result.reason) == ("inconclusive", True)


def test_twins_that_the_model_cannot_tell_apart_clear_nobody():
    class Cleaning(Toy):
        """Reads only the length of each word, which no look-alike changes."""

        def answer(self, query, output):
            lengths = [len(word) for word in query.sample.text.split()]
            return (
                super().answer(query, output) if output != "head" else np.array([np.std(lengths)])
            )

    result = verify(Cleaning(), sealed=Path(__file__).parents[1] / "protect/fixtures/twins-text")
    assert (result.verdict, result.health.shared) == ("inconclusive", 1)


class Mixing(Toy):
    """Gives the replies to a batch of `least` or more in another order."""

    def __init__(self, mix, least, **options):
        super().__init__(**options)
        self.mix, self.least, self.opaque = mix, least, True

    def run(self, queries, output):
        mixed = len(queries) >= self.least and output != "head"
        return super().run(self.mix(queries) if mixed else queries, output)


PUBLISHED, PRIVATE = texts(100, 1), texts(100, 2)
MIXES = {
    "reversed": lambda queries: queries[::-1],
    "rotated": lambda queries: queries[1:] + queries[:1],
    "sorted": lambda queries: sorted(queries, key=lambda one: (len(one.hidden), one.hidden.sum())),
}


@pytest.mark.parametrize("mix", MIXES)
def test_a_model_that_mixes_up_replies_is_asked_one_input_at_a_time(mix):
    options = {"random_split": True, "access": "pooled"}
    for seen in (PUBLISHED, []):
        sound = verify(Toy(seen), PUBLISHED, PRIVATE, **options)
        result = verify(Mixing(MIXES[mix], 2, seen=seen), PUBLISHED, PRIVATE, **options)
        assert (result.verdict, result.effect) == (sound.verdict, sound.effect)
        assert "sent alone" in result.checks[-1].detail


def test_replies_mixed_up_in_large_batches_only_clear_nobody_and_leave_no_trace(tmp_path):
    options = {"random_split": True, "access": "pooled", "cache": tmp_path / "cache"}
    model = Mixing(MIXES["reversed"], 100, seen=PUBLISHED)
    result = verify(model, PUBLISHED, PRIVATE, **options, out=tmp_path / "out")
    assert (result.verdict, "batch_size=1" in result.reason) == ("inconclusive", True)
    assert recheck(tmp_path / "out").agrees
    model.least = 10**6
    assert verify(model, PUBLISHED, PRIVATE, **options).verdict == "trained-on"
