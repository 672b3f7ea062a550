import threading

import numpy as np
import pytest
import transformers

from tests.models import tiny
from trainedon.errors import ModelError, UsageError
from trainedon.models.encoder import ModelOptions, Query
from trainedon.models.image import ImagePreparer
from trainedon.models.processors import fit_grid, image_preparer, text_preparer
from trainedon.models.text import TextPreparer

CROP = {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ViT", {"size": {"height": 32, "width": 48}}),
        ("ViT", {"size": {"height": 32, "width": 32}, "do_normalize": False, "do_rescale": False}),
        ("Bit", CROP),
        ("Beit", {**CROP, "size": {"height": 40, "width": 40}, "do_center_crop": True}),
        ("ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 0.875}),
    ],
)
def test_pixels_equal_the_processors_own(tmp_path, name, settings):
    processor = getattr(transformers, f"{name}ImageProcessorPil")(**settings)
    preparer = image_preparer(ModelOptions("image"), tiny.save(tmp_path, processor))
    for image in tiny.images(1, size=(100, 75)) + tiny.images(1, size=(45, 91)):
        expected = processor(image, return_tensors="np")["pixel_values"][0]
        grey_level = 1 / 255 / min(preparer.std)
        np.testing.assert_allclose(
            preparer.prepare([image])[0].values, expected, atol=1.1 * grey_level
        )


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("MobileViT", CROP),  # swaps red and blue
        ("EfficientNet", {}),  # normalises twice
        ("PoolFormer", {}),  # crops a tenth
        ("Bit", CROP | {"do_resize": False}),
        ("Bit", CROP | {"size": {"shortest_edge": 24}}),  # pads
    ],
)
def test_a_processor_that_we_cannot_follow_is_refused(name, settings):
    processor = getattr(transformers, f"{name}ImageProcessorPil")(**settings)
    with pytest.raises(ModelError, match=f"{name}.*other pixels.*--processor"):
        image_preparer(ModelOptions("image", processor=processor))


@pytest.mark.parametrize(
    ("tokens", "grid", "prefix"),
    [(197, 14, 1), (196, 14, 0), (198, 14, 2), (261, 16, 5), (49, 7, 0), (50, 7, 1)],
)
def test_the_grid_is_told_from_the_number_of_tokens(tokens, grid, prefix):
    fitted = fit_grid(ImagePreparer((224, 224), (1, 1)), tokens)
    assert (fitted.grid, fitted.prefix) == ((grid, grid), prefix)


def test_only_the_hidden_patches_become_zero():
    preparer = ImagePreparer((32, 48), (2, 3), prefix=1)
    [sample] = preparer.prepare(tiny.images(1))
    before, expected = sample.values.copy(), sample.values.copy()
    expected[:, 16:, 16:32] = 0
    np.testing.assert_array_equal(preparer.batch([Query(sample, sample.cells == 4)])[0], expected)
    np.testing.assert_array_equal(sample.values, before)


@pytest.mark.parametrize(
    ("asked", "window", "kept"), [(None, None, 64), (None, 20, 20), (10, 20, 10), (900, 20, 20)]
)
def test_long_texts_are_cut_to_the_window(asked, window, kept):
    options = ModelOptions("text", processor=tiny.tokenizer(), max_length=asked)
    long, short, blank = text_preparer(options, window=window).prepare(["cat " * 999, "a dog", " "])
    assert (len(long.values), long.truncated, short.truncated) == (kept, True, False)
    assert (blank.cells == -1).all()


def test_tokens_belong_to_their_words():
    preparer = text_preparer(ModelOptions("text", processor=tiny.tokenizer()))
    assert preparer.prepare(["the xyz, cat"])[0].cells.tolist() == [-1, 0, 1, 1, 1, 2, 3, -1]


def test_preparing_leaves_a_live_tokenizer_as_it_was():
    tokenizer = tiny.tokenizer()
    before = tokenizer.backend_tokenizer.to_str(), tokenizer.backend_tokenizer.encode_special_tokens
    text_preparer(ModelOptions("text", processor=tokenizer, max_length=8)).prepare(["a cat"])
    after = tokenizer.backend_tokenizer.to_str(), tokenizer.backend_tokenizer.encode_special_tokens
    assert after == before


def test_the_wrong_processor_is_named():
    with pytest.raises(ModelError, match="not an image processor"):
        image_preparer(ModelOptions("image", processor=tiny.tokenizer()))
    with pytest.raises(ModelError, match="not a tokenizer"):
        text_preparer(ModelOptions("text", processor=tiny.image_processor()))
    with pytest.raises(UsageError, match="Give 4 or more"):
        text_preparer(ModelOptions("text", processor=tiny.tokenizer(), max_length=2))


def test_a_text_is_cut_whatever_another_thread_asks_of_the_tokenizer(monkeypatch):
    preparer = TextPreparer(tiny.tokenizer(), 8)
    other = threading.Thread(target=lambda: preparer.settings)
    configure = preparer.tokenizer.set_truncation_and_padding

    def interrupted(*arguments, **options):
        configure(*arguments, **options)
        if other.ident is None:
            other.start()
            other.join(0.5)

    monkeypatch.setattr(preparer.tokenizer, "set_truncation_and_padding", interrupted)
    [sample] = preparer.prepare([" ".join(tiny.texts(10))])
    other.join()
    assert (len(sample.values), sample.truncated) == (8, True)
