import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import fft
from typer.testing import CliRunner

from tests.audits.toy import texts
from tests.baselines.pictures import Patches, pictures, pixels
from trainedon import InputError, ModelError, mark, recheck, verify
from trainedon.audits.ctrl import rank
from trainedon.cli.app import app
from trainedon.data import decode_image
from trainedon.data.triggers import Family, Trigger
from trainedon.errors import UsageError
from trainedon.protect import ctrl, open_seal
from trainedon.report.summary import print_summary

FAMILY = Family("secret", 6.25)
FEW = {"images": 2}


def yuv(image):
    red, green, blue = np.asarray(image.convert("RGB"), dtype=float).transpose(2, 0, 1)
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    return np.stack([luma, 0.492 * (blue - luma), 0.877 * (red - luma)])


def saved(image, kind, **settings):
    file = io.BytesIO()
    image.save(file, kind, **settings)
    return file.getvalue()


def learnt(folder):
    """A backdoor, from the difference between the marked images and their originals."""
    sealed = open_seal(folder)
    marked, originals = (pixels(one.load(range(32))) for one in (sealed.published, sealed.private))
    return Patches(pattern=(marked - originals).mean(axis=0))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for number, image in enumerate(pictures(60)):
        image.save(folder / f"{number}.{'jpg' if number % 2 else 'png'}")
    (folder / "labels.csv").write_text("file,label\n")
    return folder


@pytest.fixture(scope="module")
def sealed(source, tmp_path_factory):
    out = tmp_path_factory.mktemp("sealed")
    run = CliRunner().invoke(app, ["mark", str(source), "--out", str(out), "--scheme", "ctrl"])
    assert "secret trigger to 32 images" in run.output
    return out


@pytest.fixture(scope="module")
def guilty(sealed, tmp_path_factory):
    out, model = tmp_path_factory.mktemp("result"), learnt(sealed)
    return verify(model, sealed=sealed, out=out), model.asked, out


def test_the_papers_trigger_adds_100_to_four_coefficients_of_each_block():
    waves = tuple((channel, place, place, 1) for channel in (0, 1) for place in (15, 31))
    grey = Image.new("RGB", (64, 96), (128, 128, 128))
    change = yuv(Trigger(waves, ctrl.STRENGTH).apply(grey)) - yuv(grey)
    expected = np.zeros((3, 32, 32))
    expected[1:, [15, 31], [15, 31]] = 100
    for block in (change[:, :32, :32], change[:, 64:, 32:]):
        assert fft.dctn(block, axes=(1, 2), norm="ortho") == pytest.approx(expected, abs=3)


def test_a_seal_keeps_its_triggers_and_they_are_all_different():
    assert FAMILY.trigger(0).waves == (
        (0, 19, 28, 1),
        (0, 16, 19, 1),
        (1, 19, 21, -1),
        (1, 21, 28, 1),
    )
    assert len({FAMILY.trigger(number) for number in range(1000)}) == 1000


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", [1, 6])
def test_a_marked_file_decodes_to_the_upright_trigger(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    original = saved(pictures(1, size=(64, 40))[0], kind, exif=exif)
    marked = ctrl.with_trigger(original, FAMILY.trigger(0))
    assert Image.open(io.BytesIO(marked)).format == kind
    expected = FAMILY.trigger(0).apply(decode_image(original))
    assert np.abs(yuv(decode_image(marked)) - yuv(expected)).mean() < 1


def test_only_the_marked_files_change(source, sealed):
    kept = {path.name for path in (sealed / "private").iterdir()}
    assert len(kept) == 32
    for path in source.iterdir():
        same = (sealed / "published" / path.name).read_bytes() == path.read_bytes()
        assert same == (path.name not in kept)


def test_a_model_that_learnt_the_trigger_is_found(guilty, capsys):
    result, asked, out = guilty
    assert (result.verdict, result.design, result.method) == ("trained-on", "sealed", "ctrl")
    assert result.p_value <= 2 / 1001 and result.effect_interval[0] > 0
    assert result.queries == asked
    assert result.scores["set"].value_counts().to_dict() == {"private": 1000, "published": 1}
    assert result.paper_p_value < 1e-6
    page = (out / "report.html").read_text()
    print_summary(result)
    for words in (page, capsys.readouterr().out):
        assert "decoy" in words and "easier" not in words and "twin" not in words


def test_the_result_does_not_reveal_the_trigger(guilty, sealed):
    secret = json.loads((sealed / "seal.json").read_text())["split"]["family"]["secret"]
    assert not any(secret.encode() in path.read_bytes() for path in guilty[2].iterdir())


def test_recheck_agrees_and_notices_dropped_decoys(guilty, sealed, tmp_path):
    assert recheck(guilty[2], sealed=sealed).agrees
    edited = shutil.copytree(guilty[2], tmp_path / "edited")
    pd.read_parquet(edited / "scores.parquet")[:-1].to_parquet(edited / "scores.parquet")
    assert [check.passed for check in recheck(edited).checks] == [False] * 3


def test_an_innocent_model_has_a_uniform_rank(sealed, tmp_path):
    """Any decoy could have been the published one, so relabelling gives the exact error rate."""
    result = verify(Patches(), sealed=sealed, alpha=0.1, set=FEW, out=tmp_path)
    assert result.design == "declared"
    table, verdicts = result.scores, []
    for unit in table["unit"]:
        relabelled = table.assign(set=np.where(table["unit"] == unit, "published", "private"))
        verdicts.append(rank(result.plan, [(relabelled, 0)]).verdict)
    assert (len(verdicts), verdicts.count("trained-on")) == (101, 10)
    assert recheck(tmp_path, sealed=sealed, model=Patches()).agrees


def test_innocent_models_are_seldom_accused_over_fresh_seals(tmp_path, monkeypatch):
    """The marked images are among those drawn, but the published trigger gets no head start."""
    accused = 0
    for seed in range(8):
        monkeypatch.setattr(ctrl, "Family", lambda _, size, n=seed: replace(FAMILY, secret=str(n)))
        mark(pictures(20, seed), out=tmp_path / str(seed), scheme="ctrl", alpha=0.1)
        result = verify(Patches(seed), sealed=tmp_path / str(seed), seed=0, set={"images": 1})
        accused += result.verdict == "trained-on"
    assert accused <= 3


def test_cache_and_query_limit(sealed, tmp_path):
    first, again = Patches(), Patches()
    options = {"sealed": sealed, "alpha": 0.1, "max_queries": 400, "cache": tmp_path}
    results = [verify(model, **options) for model in (first, again)]
    assert results[0].queries == first.asked <= verify(first, **options, dry_run=True).max_queries
    assert first.asked <= 400 and again.asked == 20  # the probes
    assert (results[1].p_value, results[1].queries) == (results[0].p_value, first.asked)
    with pytest.raises(InputError, match="needs 1,000 decoys"):
        verify(first, sealed=sealed, max_queries=400)


def test_a_model_that_ignores_every_trigger_gets_no_verdict(sealed):
    class Blind(Patches):
        def run(self, queries, output):
            return [np.full((17, 3), query.hidden.sum(), dtype="f") for query in queries]

    with pytest.raises(ModelError, match="same output with any trigger"):
        verify(Blind(), sealed=sealed, alpha=0.2, set=FEW)


def test_ctrl_and_its_seal_go_only_with_each_other(sealed):
    for options in ({"method": "auto"}, {"reference": Patches(1)}):
        with pytest.raises(UsageError, match="only its own test"):
            verify(Patches(), sealed=sealed, **options)
    with pytest.raises(UsageError, match="needs --sealed"):
        verify(Patches(), pictures(20, 1), pictures(20, 2), method="ctrl")


def test_what_cannot_be_marked_is_refused(tmp_path):
    with pytest.raises(InputError, match="ctrl marks images"):
        mark(texts(40), out=tmp_path / "texts", scheme="ctrl")
    with pytest.raises(InputError, match="8-bit colour image"):
        mark([one.convert("L") for one in pictures(40)], out=tmp_path / "grey", scheme="ctrl")
    with pytest.raises(UsageError, match="--fraction"):
        mark(pictures(40), out=tmp_path / "twins", fraction=0.5)


def test_a_seal_and_result_of_format_1_still_hold():
    """Written by release 0.1.0. Never make them again: users keep their seals for years."""
    tests = Path(__file__).parents[1]
    result, seal = tests / "audits/fixtures/format-1/ctrl", tests / "baselines/fixtures/ctrl"
    outcome = recheck(result, sealed=seal, model=Patches())
    assert outcome.agrees and outcome.checks[-1].name == "model"
