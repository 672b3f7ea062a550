"""Which options keep the sealed design, and what a sealed result says of dates."""

import json
import shutil
from pathlib import Path

import pytest
import transformers

from tests.audits.toy import Toy, texts
from tests.models import tiny
from trainedon import InputError, recheck, sweep, verify
from trainedon.audits import choices
from trainedon.protect import open_seal
from trainedon.report.summary import print_summary

SEAL = Path(__file__).parents[1] / "protect/fixtures/holdout-dated"
ITEMS = texts(320, 7)  # what that seal holds


def guilty():
    items = open_seal(SEAL).published
    return Toy(items.load(range(len(items))))


def design(model, **options):
    return verify(model, sealed=SEAL, dry_run=True, **options).design


def test_a_sealed_accusation_says_what_date_it_needs_and_rechecks(tmp_path, capsys):
    sealed, out = shutil.copytree(SEAL, tmp_path / "sealed"), tmp_path / "out"
    result = verify(guilty(), sealed=sealed, out=out)
    assert (result.verdict, result.design, result.seed) == (
        "trained-on",
        "sealed",
        open_seal(SEAL).seed,
    )
    assert json.loads((sealed / "seal.json").read_text())["date"] <= result.seal_date
    print_summary(result)
    for words in (result.reason, capsys.readouterr().out, (out / "report.html").read_text("utf-8")):
        assert "only if a third party dated" in " ".join(words.replace("│", " ").split())
    assert recheck(out, sealed=sealed, model=guilty()).agrees

    (private,) = (sealed / "private").iterdir()
    private.write_bytes(private.read_bytes().replace(b"w1 ", b"w2 ", 1))
    with pytest.raises(InputError, match="private"):
        recheck(out, sealed=sealed)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"alpha": 0.01, "method": "auto", "set": {"batch_size": 4}, "device": "cpu"}, "sealed"),
        ({"alpha": 0.001}, "sealed"),
        ({"access": "head", "set": {"masks": "5", "precision": "float32"}}, "sealed"),
        ({"alpha": 0.05}, "declared"),
        ({"seed": 1}, "declared"),
        ({"max_queries": 900}, "declared"),
        ({"min_effect": 0.5}, "declared"),
        ({"access": "tokens"}, "declared"),
        ({"access": "tokens", "set": {"scores": "drift"}}, "declared"),
        ({"set": {"masks": 2}}, "declared"),
        ({"reference": Toy(name="other")}, "declared"),
    ],
)
def test_departing_from_the_sealed_plan_makes_it_declared(options, expected):
    assert design(Toy(), **options) == expected


def cased(**options):
    vocabulary = tiny.tokenizer().get_vocab()
    return transformers.BertTokenizer(vocab=vocabulary, do_lower_case=False, **options)


def short():
    tokenizer = tiny.tokenizer()
    tokenizer.model_max_length = 12
    return tokenizer


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"max_length": 512, "processor": tiny.tokenizer(), "trust_code": True}, "sealed"),
        ({"max_length": 12}, "declared"),
        ({"processor": cased()}, "declared"),
        ({"processor": short(), "max_length": 12}, "declared"),  # each is idle beside the other
        ({"set": {"precision": "bfloat16"}}, "declared"),
    ],
)
def test_a_models_option_is_judged_by_what_it_does(options, expected, tmp_path):
    assert design(tiny.save(tmp_path, tiny.text_model(), tiny.tokenizer()), **options) == expected


def test_the_kind_of_output_belongs_to_the_seal():
    def classify(strings):
        return [[len(one) / 999, 1 - len(one) / 999] for one in strings]

    assert design(classify, output_kind="embeddings") == "sealed"
    assert design(classify, output_kind="probabilities") == "declared"


def test_the_batch_size_belongs_to_the_seal_if_the_model_minds_it():
    def careless(strings):
        return [[len(one), sum(map(len, strings)) / len(strings)] for one in strings]

    assert {design(careless, set={"batch_size": size}) for size in (1, 7)} == {"declared"}
    assert (
        design(lambda strings: [[len(one)] for one in strings], set={"batch_size": 7}) == "sealed"
    )


def test_an_option_that_the_model_needs_keeps_the_design_and_is_shown(tmp_path):
    model, tokenizer = tiny.text_model(), tiny.tokenizer()
    result = verify(model, sealed=SEAL, processor=tokenizer, out=tmp_path)
    assert (result.design, result.plan.choices[0].effect) == ("sealed", "needed")
    assert "does not run without --processor" in (tmp_path / "report.html").read_text("utf-8")
    assert recheck(tmp_path, sealed=SEAL, model=model, processor=tokenizer).agrees
    assert design(model, processor=tokenizer, max_length=12) == "declared"


def test_another_version_of_the_method_ends_the_design(monkeypatch):
    monkeypatch.setattr(choices, "METHOD_VERSION", open_seal(SEAL).plan["method_version"] + 1)
    assert design(Toy()) == "declared"


def test_a_sweep_is_sealed_only_if_each_audit_is(tmp_path):
    models = [guilty(), Toy(name="other")]
    result = sweep(models, sealed=SEAL, out=tmp_path)
    assert result.design == "sealed"
    assert recheck(tmp_path / result.suspects[0].folder, sealed=SEAL, model=guilty()).agrees
    assert sweep(models, sealed=SEAL, access="tokens").design == "declared"
