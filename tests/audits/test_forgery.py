"""A forger who has all of trainedon's code edits a result, and `recheck` must notice."""

import json
import random
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from jinja2 import UndefinedError

from tests.audits.toy import Toy, texts
from trainedon import InputError, recheck, verify
from trainedon.audits.health import with_health
from trainedon.audits.verdict import judge
from trainedon.audits.verify import write_files
from trainedon.results.files import load_result, with_checksum

SEAL = Path(__file__).parents[1] / "protect/fixtures/holdout-dated"
ITEMS = texts(320, 7)  # what that seal holds
PUBLISHED, PRIVATE = texts(150, 1), texts(150, 2)
SETS = {"published": PUBLISHED, "private": PRIVATE}


def forged(source, target, edit):
    """The result after `edit(record, scores)`, with all that follows from it, or None."""
    shutil.copytree(source, target, dirs_exist_ok=True)
    record = json.loads((source / "result.json").read_text())
    scores = pd.read_parquet(source / "scores.parquet")
    try:
        edited = edit(record, scores)
        scores = edited if isinstance(edited, pd.DataFrame) else scores
        (target / "result.json").write_text(json.dumps(record))
        result = load_result(target)
        plan, numbers = result.plan, sorted(set(scores["look"]))
        found = judge(plan, [(scores[scores["look"] <= n], 700 * n) for n in numbers])
        health = result.health if found.verdict == "no-evidence" and result.format > 1 else None
        found = with_health(found, health, 0.75) if health else found
        tested = found.scores["set"].value_counts()
        sets = {name: replace(one, tested=int(tested[name])) for name, one in result.sets.items()}
        json.dumps([vars(look) for look in found.looks], allow_nan=False)
    except (InputError, LookupError, ValueError, TypeError, ArithmeticError, UnboundLocalError):
        return None
    others = [one for one in result.checks if one.name in ("copies", "seal", "probe")]
    copied = {name: getattr(plan, name) for name in ("alpha", "seed", "two_sided")}
    settings = result.settings | {"min_effect": plan.min_effect}
    follow = {"checks": found.checks + others, "sets": sets, "health": health, "settings": settings}
    return replace(result, **vars(found) | copied | follow)


def passes(result, folder, **given):
    try:
        write_files(with_checksum(result), folder)
    except (ValueError, UndefinedError):  # no report can be drawn from this, so the old one stays
        assert (folder / "report.html").exists()
    return recheck(folder, **given).agrees


def leaves(value, path=()):
    """The path of every key and list entry."""
    inside = value.items() if isinstance(value, dict) else enumerate(value)
    for key, one in inside:
        yield (*path, key)
        if isinstance(one, dict | list):
            yield from leaves(one, (*path, key))


def edit_a_key(record, scores, rng):
    paths = list(leaves(record))
    deciding = [path for path in paths if path[0] in ("format", "plan", "health")]
    *parents, key = rng.choice(rng.choice([paths, deciding, deciding]))
    for parent in parents:
        record = record[parent]
    old = record[key]
    others = {
        bool: lambda: [not old],
        int: lambda: [old - 1, old + 1, 2 * old, 1],
        float: lambda: [0.0, 1e-4, -1.0, 1.0, old / 2, old * 5],
        str: lambda: ["sealed", "declared", "observational", "tokens", "trained-on", ""],
        list: lambda: [old[:-1], old + old[-1:], []],
    }
    record[key] = rng.choice(others.get(type(old), lambda: [None, 1])())


def downgrade(record, scores, rng):
    record.update(format=1, date=None, health=None, wording=0, timestamp=None, seal_date=None)
    record["plan"]["controls"]["order"] = None


def edit_cells(record, scores, rng):
    rows = scores.sample(frac=rng.choice([0.004, 0.05, 0.5, 1]), random_state=rng.randrange(99))
    rows = rows.index[(rows["set"] == "published") | (rng.random() < 0.3)]
    name = rng.choice([name for name in scores if name not in ("score", "adjusted", "truncated")])
    if ":" in name:
        scores.loc[rows, name] -= rng.choice([1e-3, 8e-3, 0.05, 3, -3]) * scores[name].std()
    else:
        scores.loc[rows, name] = [rng.choice(scores[name].tolist()) for _ in rows]


def edit_the_table(record, scores, rng):
    helps = (scores["adjusted"] < 0) == (scores["set"] == "published")
    chosen = np.array([rng.random() < 0.3 for _ in helps])
    prefix = rng.choice(["score:", "covariate:", "reference:"])
    return rng.choice(
        [
            lambda: scores[helps | ~chosen],
            lambda: pd.concat([scores, scores[helps & chosen].assign(unit=lambda f: f.unit + 999)]),
            lambda: scores.assign(**{f"{prefix}new": 1.0 * helps + chosen}),
            lambda: scores.drop(columns=rng.choice([name for name in scores if ":" in name])),
            lambda: scores[scores["look"] == 1],
        ]
    )()


def wrecked():
    model = Toy()
    model.grammar = set()
    return model


@pytest.mark.parametrize("model", [Toy, wrecked], ids=["no-evidence", "inconclusive"])
def test_no_edit_of_a_sealed_result_changes_its_outcome_and_passes(model, tmp_path, edits=25):
    honest, target = verify(model(), sealed=SEAL, out=tmp_path / "honest"), tmp_path / "forged"
    given = {"sealed": SEAL, "model": model()}
    assert honest.design == "sealed"
    assert passes(forged(tmp_path / "honest", target, lambda *_: None), target, **given)

    kinds = [edit_a_key] * 9 + [edit_cells] * 2 + [edit_the_table, downgrade]
    rng, verdicts = random.Random(0), []
    while len(verdicts) < edits:
        chosen = rng.sample(kinds, rng.choice([1, 1, 2]))

        def edit(record, scores, chosen=chosen):
            for one in chosen:
                scores = edited if (edited := one(record, scores, rng)) is not None else scores
            return scores

        result = forged(tmp_path / "honest", target, edit)
        if result and (result.verdict, result.p_value) != (honest.verdict, honest.p_value):
            verdicts.append(result.verdict)
            assert not passes(result, target, **given), chosen
    assert set(verdicts) - {honest.verdict}


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("honest")
    assert verify(Toy(), **SETS, out=folder).verdict == "no-evidence"
    return folder


def easier(scores, column="score:loss", by=2):
    scores.loc[(scores["set"] == "published") & (scores["look"] > 1), column] -= by


def swap_looks(record, scores):
    first, later = (
        scores.index[(scores["look"] == n) & (scores["set"] == "private")] for n in (1, 2)
    )
    scores.loc[[first[-1], later[-1]], "look"] = 2, 1


@pytest.mark.parametrize(
    ("edit", "caught_with"),
    [
        (lambda record, _: record["plan"].update(margin=-1.0), {}),
        (lambda record, _: record["plan"].update(two_sided=True), {}),
        (lambda record, _: record["plan"].update(claim="declared"), {}),
        (lambda _, scores: scores.assign(**{"score:more": scores["score:loss"] ** 2}), {}),
        (lambda _, scores: scores.drop(columns="rough:loss"), {}),
        (lambda _, scores: scores.assign(look=1), {}),
        (swap_looks, SETS),
        (lambda record, _: record["plan"]["controls"].update(blind_p_value=1e-4), SETS),
        (lambda record, _: record["plan"]["controls"]["order"].update(displaced=0.0), SETS),
        (lambda record, _: record["plan"]["controls"]["order"].update(spoilt=0.0), SETS),
        (lambda _, scores: easier(scores), SETS | {"model": Toy()}),
        (lambda _, scores: scores[:-3], SETS | {"model": Toy()}),
    ],
)
def test_an_edit_is_caught_with_the_least_that_can_show_it(edit, caught_with, honest, tmp_path):
    result = forged(honest, tmp_path, edit)
    assert not passes(result, tmp_path, **caught_with)
    if caught_with:
        assert recheck(tmp_path, **(SETS if "model" in caught_with else {})).agrees


def test_a_hidden_failure_of_the_controls_is_caught(tmp_path):
    sets = {"published": PUBLISHED, "private": texts(150, 2, words=(16, 26))}
    verify(Toy(PUBLISHED), **sets, random_split=True, out=tmp_path / "honest")

    def hide(record, scores):
        record["plan"]["controls"].update(blind_p_value=0.5, reference_p_value=0.5)

    def excuse(record, scores):
        hide(record, scores)
        record["plan"]["controls"]["unseen"] = ["length"]

    for edit, given in ((hide, sets), (excuse, sets | {"model": Toy(PUBLISHED)})):
        result = forged(tmp_path / "honest", tmp_path / "forged", edit)
        assert result.verdict == "trained-on"
        assert not passes(result, tmp_path / "forged", **given)


def test_made_up_scores_of_a_reference_frame_nobody(tmp_path):
    options = {"random_split": True, "reference": Toy(name="other"), "clean_reference": True}
    verify(Toy(), **SETS, **options, access="tokens", out=tmp_path / "honest")
    alone, both = SETS | {"model": Toy()}, SETS | {"model": Toy(), "reference": Toy(name="other")}
    assert recheck(tmp_path / "honest", **alone).agrees
    assert recheck(tmp_path / "honest", **both).agrees

    def edit(record, scores):
        scores.loc[scores["set"] == "published", "reference:drift"] += 0.2

    result = forged(tmp_path / "honest", tmp_path / "forged", edit)
    assert result.p_value <= result.alpha
    for given in (alone, both):
        assert not passes(result, tmp_path / "forged", **given)


def test_an_invented_reference_excuses_no_other_edit(tmp_path):
    verify(wrecked(), **SETS, random_split=True, out=tmp_path / "honest")

    def edit(record, scores):
        record["reference"] = {"name": "ours", "fingerprint": "0"}
        record["health"].update(recognised=1.0, p_value=0.0005)
        noise = np.random.default_rng(0).normal(size=len(scores))
        scores.insert(len(scores.columns) - 2, "reference:loss", noise)

    result = forged(tmp_path / "honest", tmp_path / "forged", edit)
    assert (result.verdict, passes(result, tmp_path / "forged", **SETS)) == ("no-evidence", True)
    assert not recheck(tmp_path / "forged", **SETS, model=wrecked()).agrees


def test_options_of_any_type_are_recorded_so_that_they_recheck(tmp_path):
    verify(Toy(), **SETS, max_queries=np.int64(900), set={"batch_size": None}, out=tmp_path)
    assert recheck(tmp_path, **SETS, model=Toy()).agrees


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("No evidence that", "Evidence that"),
        ("</body>", "<p>The model is guilty.</p></body>"),
        (">published (", ">private ("),  # in a chart
    ],
)
def test_an_edited_report_is_caught(old, new, honest, tmp_path):
    page = shutil.copytree(honest, tmp_path / "copy") / "report.html"
    page.write_text(page.read_text("utf-8").replace(old, new), "utf-8")
    assert [one.name for one in recheck(page.parent).checks if not one.passed] == ["report"]


def test_another_matplotlib_excuses_only_a_drawing(honest, tmp_path):
    result = load_result(honest)
    assert passes(replace(result, versions=result.versions | {"matplotlib": "3.0"}), tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    extras = {
        "<g></g>": True,
        "<style>h1 {display: none}</style>": False,
        "<text>Guilty</text>": False,
    }
    for extra, agrees in extras.items():
        (tmp_path / "report.html").write_text(page.replace("</svg>", f"{extra}</svg>"), "utf-8")
        outcome = recheck(tmp_path)
        assert (outcome.agrees, "charts" in outcome.not_checked[0]) == (agrees, agrees)


def test_an_edited_reason_is_caught(honest, tmp_path):
    assert not passes(replace(load_result(honest), reason="The model is guilty."), tmp_path)
