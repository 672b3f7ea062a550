"""Tables and models that mislead the rehearsal get no wrong status, and sound ones lose none."""

import numpy as np
import pandas as pd
import pytest
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import (
    BaggingClassifier,
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

from tests.origins.sites import World, dialects, world
from trainedon.report.origins import render
from trainedon.shadows.learner import Rows, TargetOptions
from trainedon.shadows.loading import open_target
from trainedon.shadows.repeats import find_repeats
from trainedon.shadows.vectors import as_vectors

SITES = dialects(120)
COLUMNS = [f"x{n}" for n in range(16)]
MODEL = SITES.fit(KNeighborsClassifier(5, algorithm="brute"))


def counts(sites, result):
    """How many origins got the right status, and how many the wrong one."""
    truth = sites.present(result).map({True: "present", False: "missing"})
    right = int((result.table.status == truth).sum())
    return right, int(result.table.status.isin(["present", "missing"]).sum()) - right


def failed(result):
    return {check.name: check.detail for check in result.checks if not check.passed}


@pytest.fixture(scope="module")
def clean():
    return SITES.audit(MODEL)


def test_sound_tables_pass_every_check_and_lose_no_row(clean):
    right, wrong = counts(SITES, clean)
    assert (right >= 45, wrong <= 3, failed(clean)) == (True, True, {})
    assert not any(table.skipped for table in clean.data.values())


def test_exact_repeats_change_nothing(clean):
    query = pd.concat([SITES.query, SITES.query[::3]])
    result = SITES.audit(MODEL, query=query, proxy=pd.concat([SITES.proxy] * 3))
    pd.testing.assert_frame_equal(result.table, clean.table)
    assert result.data["query"].skipped == {"repeats a row of its origin": 400}


def test_near_repeats_are_left_out():
    noise = np.random.default_rng(1).normal(0, 0.05, SITES.proxy[COLUMNS].shape)
    proxy = pd.concat([SITES.proxy, SITES.proxy.assign(**(SITES.proxy[COLUMNS] + noise))])
    result = SITES.audit(MODEL, proxy=proxy)
    assert result.data["proxy"].rows == len(SITES.proxy)
    assert counts(SITES, result)[0] >= 45


def test_an_absent_origin_gains_nothing_from_a_present_ones_rows():
    lent = SITES.query[SITES.query.site.astype(int) < 10].groupby("site").head(10)
    lent = lent.assign(site=(lent.site.astype(int) + 30).astype(str))
    result = SITES.audit(MODEL, query=pd.concat([SITES.query, lent]))
    assert result.data["query"].skipped == {"another origin holds it too": 200}
    assert len(set(lent.site) & set(result.named("present"))) <= 1


def test_a_proxy_that_copies_the_query_loses_the_copies(clean):
    copies = SITES.query.assign(site="copy of " + SITES.query.site)
    result = SITES.audit(MODEL, proxy=pd.concat([SITES.proxy, copies]))
    pd.testing.assert_frame_equal(result.table, clean.table)


def repeats_in(inputs, lengths=None):
    origin = np.arange(len(inputs)) // (len(inputs) // 40)
    rows = Rows(inputs, np.zeros(len(inputs), int), origin, lengths)
    return find_repeats(rows, as_vectors(rows), np.arange(40) >= 20, 5)


@pytest.mark.parametrize("width", [1, 2, 3, 200])
@pytest.mark.parametrize("draw", ["standard_normal", "standard_cauchy", "coins"])
def test_rows_that_are_close_or_equal_by_chance_stay(width, draw):
    rng, shape = np.random.default_rng(width), (1200, width)
    inputs = rng.integers(2, size=shape) if draw == "coins" else getattr(rng, draw)(shape)
    found = repeats_in(inputs)
    assert (found.within | found.across).mean() < 0.01


def test_a_doubled_table_of_coarse_rows_is_halved():
    found = repeats_in(np.random.default_rng(0).integers(2, size=(600, 5)).repeat(2, axis=0))
    assert (found.within.sum(), found.natural) == (600, True)


def test_a_text_with_a_word_changed_is_a_repeat():
    words = np.random.default_rng(0).integers(5000, size=(400, 30))
    words[1], words[399] = words[0], words[50]
    words[[1, 399], 7] = 0
    found = repeats_in(np.array([" ".join(f"w{n}" for n in row) for row in words], dtype=object))
    assert np.flatnonzero(found.within).tolist() == [1]
    assert np.flatnonzero(found.across).tolist() == [50, 399]


def test_references_get_as_few_rows_an_origin_as_the_target_had():
    sizes = []

    def train(model, inputs, labels):
        sizes.append(len(labels))
        model.fit(inputs, labels)

    large = dialects(120, rows=60)
    training, query = (table.groupby("site").head(10) for table in (large.training, large.query))
    sites = World(training, query, large.proxy)
    result = sites.audit(sites.fit(KNeighborsClassifier(5, algorithm="brute")), train=train)
    assert sizes == pytest.approx([len(training)] * 4, rel=0.1)
    assert result.expected.auc == pytest.approx(sites.auc(result), abs=0.08)
    assert counts(sites, result)[1] <= 3


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(2, max_samples=50),
        BaggingClassifier(KNeighborsClassifier(), 2, max_samples=0.2),
        GradientBoostingClassifier(n_estimators=1, subsample=0.25),
        HistGradientBoostingClassifier(max_iter=1),
        GaussianNB(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_the_training_size_is_not_that_of_a_subsample(model):
    assert open_target(SITES.fit(model), TargetOptions()).training_rows == len(SITES.training)


def test_without_a_training_size_missing_needs_origins_that_stand_out():
    model = SITES.fit(QuadraticDiscriminantAnalysis())
    assert len(SITES.audit(model).named("missing")) >= 20

    absent = SITES.query[SITES.query.site.astype(int) >= 30]
    result = SITES.audit(model, query=absent)
    assert not result.named("missing")
    assert "training_rows" in failed(result)["strength"]
    assert failed(result)["strength"] in result.summary
    told = SITES.audit(model, {"training_rows": len(SITES.training)}, query=absent)
    assert len(told.named("missing")) >= 20


def test_a_far_larger_training_set_of_unknown_size_gives_no_wrong_status():
    large = dialects(1200)
    number = large.query.site.astype(int)
    proxy = large.proxy[large.proxy.site.astype(int) < 630]
    sites = World(large.training, large.query[(number >= 280) & (number < 320)], proxy)
    model = sites.fit(QuadraticDiscriminantAnalysis(reg_param=0.01))
    assert counts(sites, sites.audit(model))[1] <= 1


def test_queried_training_rows_are_never_missing():
    caught = 0
    for seed in range(4):
        sites = world(seed, spread=0)
        sites = sites.changed(lambda t: t.assign(label=t.label ^ (t.index % 7 < 2)))
        absent = sites.query[~sites.query.site.isin(set(sites.training.site))]
        model = sites.fit(ExtraTreesClassifier(5, random_state=0))
        result = sites.audit(model, query=pd.concat([sites.training, absent]))
        assert not set(result.named("missing")) & set(sites.training.site)
        caught += "were trained on" in result.summary
    assert caught


@pytest.mark.parametrize(
    ("method", "change"),
    [
        ("auto", lambda t: t.assign(x3=t.x3 + 1.5 * (t.label - 2))),
        ("auto", lambda t: t.assign(label=t.label.mask(t.index % 4 == 0, 0))),
        ("mi", lambda t: t.assign(**(t[COLUMNS] * 0.7))),
    ],
)
def test_a_proxy_unlike_the_query_withholds_every_status(method, change):
    result = SITES.audit(MODEL, proxy=change(SITES.proxy), method=method)
    assert (set(result.table.status), result.expected.decided) == ({"unsure"}, 0)
    assert failed(result)["likeness"] in result.summary
    assert "same source" in render(result)


def test_references_unlike_the_target_do_not_withhold_present():
    result = SITES.audit(MODEL, train=lambda _, x, y: KNeighborsClassifier(40).fit(x, y))
    assert list(failed(result)) == ["resemblance"]
    assert len(result.named("present")) >= 15
