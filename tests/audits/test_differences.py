"""Which differences between the sets withhold a verdict, and what is said of them."""

import io
import re
from importlib.resources import files
from itertools import pairwise, product

import numpy as np
import pytest

from tests.audits.toy import Toy, learn, texts
from tests.models import tiny
from trainedon import InputError, recheck, verify
from trainedon.audits.differences import control
from trainedon.controls.text_features import is_long
from trainedon.controls.word_order import roughened
from trainedon.data import read_items
from trainedon.data.pool import pool_sets

WORDS = files("trainedon.demo").joinpath("alice.txt").read_text("utf-8").split()
PROSE = learn([" ".join(WORDS[at : at + 32]) for at in range(0, len(WORDS) - 32, 32)])
PUBLISHED, PRIVATE = texts(100, 1), texts(100, 2)


def split(seed, count):
    order = np.random.default_rng(seed).permutation(len(PROSE))
    return [PROSE[i] for i in order[:count]], [PROSE[i] for i in order[count : 2 * count]]


def word_order(published, private):
    sets = (read_items(one, name="a") for one in (published, private))
    return control(pool_sets(*sets, seed=0), 0)[1].order


def test_the_word_order_control_sees_displaced_words_and_spares_random_splits():
    p_values = [word_order(*split(seed, 40)).p_value for seed in range(40)]
    assert np.mean(np.array(p_values) <= 0.1) <= 0.2 and min(p_values) > 0.001
    published, private = split(0, len(PROSE) // 2)
    assert word_order(published, [*map(roughened, private)]).p_value <= 0.001


def test_the_word_order_control_sees_texts_that_never_return_to_a_word():
    fresh = ("".join(letters) + "ed" for letters in product("bcdfgklm", repeat=4))
    published, private = split(0, 60)
    published = [f"{one} {text} {one}" for one, text in zip(fresh, published, strict=False)]
    private = [f"{next(fresh)} {text} {next(fresh)}" for text in private]
    order = word_order(published, private)
    assert order.p_value <= 0.001 and order.spoilt == 1


class Fastidious(Toy):
    """Innocent, but knows English: it finds a text harder for each word pair that is unusual."""

    pairs = frozenset(pairwise(WORDS))

    def answer(self, query, output):
        words = query.sample.text.split()
        odd = sum(pair not in self.pairs for pair in pairwise(words))
        return super().answer(query, output) + 0.5 * odd


def test_drafts_too_subtle_for_the_controls_accuse_no_innocent_model():
    def draft(text):
        words = text.split()
        long = [at for at, word in enumerate(words) if is_long(word)]
        for a, b in zip(long[:1], long[-1:], strict=True):
            words[a], words[b] = words[b], words[a]
        return " ".join(words)

    results = []
    for seed in range(4):
        published, private = split(seed, 60)
        results.append(verify(Fastidious(), published, learn([*map(draft, private)])))
    assert {(one.verdict, one.p_value <= one.alpha) for one in results} == {("inconclusive", True)}
    assert any(
        not check.passed for one in results for check in one.checks if check.name == "margin"
    )

    published, private = split(0, len(PROSE) // 2)
    assert verify(Fastidious(published, gain=8), published, private).verdict == "trained-on"


def test_drafts_so_clumsy_that_roughening_adds_nothing_accuse_no_innocent_model():
    results = []
    for seed in range(6):
        published, private = split(seed, 30)
        results.append(verify(Fastidious(), published, learn([*map(roughened, private)])))
    assert {(one.verdict, one.p_value <= one.alpha) for one in results} == {("inconclusive", True)}
    failed = [[check.name for check in one.checks if not check.passed] for one in results]
    assert ["margin"] in failed


def test_telling_words_are_quoted_only_if_they_are_public():
    result = verify(Toy(), [f"Oslo Courier: {text}" for text in PUBLISHED], PRIVATE)
    assert '"oslo" (in 100% of published texts and 0% of private ones)' in result.reason
    result = verify(Toy(), PUBLISHED, [f"w1 Nightjar {text}" for text in PRIVATE])
    assert "a private word, usually word 2" in result.reason
    assert "nightjar" not in repr(result).lower()


def test_case_counts_only_for_a_model_that_reads_it(tmp_path):
    model, published, private = tiny.text_model(), tiny.texts(50, 1), tiny.texts(50, 2)
    given = {
        "published": published,
        "private": [*map(str.upper, private)],
        "processor": tiny.tokenizer(),
    }
    result = verify(model, **given, random_split=True, out=tmp_path)
    assert (result.design, "capital letters" in result.checks[0].detail) == ("declared", True)
    assert recheck(tmp_path, model=model, **given).agrees
    assert (
        verify(Toy(), PUBLISHED, [*map(str.upper, PRIVATE)], random_split=True).design
        == "observational"
    )


@pytest.mark.parametrize("access", ["head", "tokens"])
def test_what_the_tokenizer_removes_moves_no_score(access):
    """Accents and invisible characters would still shift the masks and the adjustment."""
    published, private = tiny.texts(60, 1), tiny.texts(60, 2)
    options = {"processor": tiny.tokenizer(), "random_split": True, "access": access}
    for change in (lambda text: text.replace("e", "é"), lambda text: text.replace("i", "i\u200b")):
        result = verify(tiny.text_model(), [*map(change, published)], private, **options)
        gaps = result.scores.filter(like="covariate:").groupby(result.scores["set"]).mean().diff()
        assert result.design == "declared"
        assert (
            gaps.iloc[1].abs() < 0.5 * result.scores.filter(like="covariate:").std() + 1e-9
        ).all()


def test_a_files_format_counts_only_if_it_changes_the_pixels():
    def saved(images, kind, **options):
        for image in images:
            image.save(file := io.BytesIO(), kind, **options)
            yield file.getvalue()

    def design(private):
        options = {"processor": tiny.image_processor(), "random_split": True}
        return verify(
            tiny.image_model(), [*saved(images[:50], "PNG")], [*private], **options
        ).design

    images = tiny.images(100)
    assert design(saved(images[50:], "BMP")) == "declared"
    assert design(saved(images[50:], "JPEG", quality=30)) == "observational"


def test_a_server_gets_nothing_once_the_controls_have_failed():
    model, longer, asked = Toy(), texts(100, 2, words=(20, 30)), []
    model.host = "127.0.0.1"
    assert "length" in verify(model, PUBLISHED, longer, dry_run=True).ruled_out
    with pytest.raises(InputError, match=re.escape("--send-anyway")):
        verify(model, PUBLISHED, longer, yes=asked.append)
    assert not model.asked and not asked
    assert verify(model, PUBLISHED, longer, yes=True, send_anyway=True).verdict == "inconclusive"
