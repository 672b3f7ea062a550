import numpy as np
import pytest
import tokenizers
import transformers

from tests.models import tiny
from tests.servers.answers import ask, assert_close, assert_word_means, token_means
from tests.servers.front import Reply, edited
from trainedon.errors import ModelError, UsageError
from trainedon.models.encoder import Query, Sample


@pytest.mark.parametrize("route", ["", "/", "/embed", "/embed_all"])
def test_gives_the_models_own_embeddings(connect, tei, local, tokenizer, route):
    served = connect(f"tei:{tei.url}{route}", processor=tokenizer)
    assert served.offers == ("tokens", "pooled")
    assert served.opaque
    assert served.host == tei.url.removeprefix("http://")
    assert_close(ask(served), ask(local))
    assert_close(ask(served, output="pooled"), token_means(local))


def test_needs_no_tokenizer(connect, tei, local):
    assert_word_means(connect(f"tei:{tei.url}"), local)


def test_nothing_is_sent_before_run_and_probes_are_counted(connect, tei):
    served = connect(f"tei:{tei.url}")
    embedded = [one.json["inputs"] for one in tei.requests if one.path.startswith("/embed")]
    assert served.extra_queries() == sum(map(len, embedded)) > 0
    tei.requests.clear()
    served.preparer.prepare(tiny.texts(3))
    assert not tei.requests


def test_asks_for_no_truncation_and_keeps_to_the_announced_batch(connect, tei, tokenizer):
    tei.answer.batch = 3
    ask(connect(f"tei:{tei.url}", processor=tokenizer))
    bodies = [one.json for one in tei.requests if one.path.startswith("/embed")]
    assert max(len(body["inputs"]) for body in bodies) == 3
    assert all(body["truncate"] is False for body in bodies)


def test_every_word_gets_its_own_row_when_words_take_more_tokens_than_estimated(connect, tei):
    served = connect(f"tei:{tei.url}")
    (sample,) = served.preparer.prepare(["xyzw " * 500])  # four tokens a word
    (rows,) = served.run([Query(sample, sample.cells == 50)], "tokens")
    assert sample.truncated
    assert len(np.unique(rows, axis=0)) == len(sample.cells) > 50


@pytest.mark.parametrize("with_tokenizer", [False, True])
def test_a_literal_mask_leaves_nothing_to_hide(connect, tei, tokenizer, with_tokenizer):
    served = connect(f"tei:{tei.url}", processor=tokenizer if with_tokenizer else None)
    literal, plain = served.preparer.prepare(["the [MASK] runs", "the mask runs"])
    assert literal.cells.max() == -1
    assert plain.cells.max() == 2


@pytest.fixture
def unigram(tei):
    """As in XLM-R, a comma that follows a mask gains a space token when it is tokenized again."""
    pieces = ["<pad>", "<unk>", "<mask>", "▁", ",", "▁a", "▁cat", "▁dog", "▁runs", "s", "▁dogs"]
    backend = tokenizers.Tokenizer(tokenizers.models.Unigram([(p, -1.0) for p in pieces], 1))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    backend.decoder = tokenizers.decoders.Metaspace()
    backend.add_special_tokens(["<mask>"])
    tei.answer.tokenizer = backend
    return transformers.TokenizersBackend(
        tokenizer_object=backend, mask_token="<mask>", model_max_length=tiny.WINDOW
    )


def test_rows_stay_with_their_words_when_the_server_reads_other_ids(connect, tei, unigram):
    served = connect(f"tei:{tei.url}")
    (found,) = ask(served, ["a cat, dog"])
    (read,) = tei.answer.embed_all(["a<mask>, dog"])
    assert len(read) == 5
    assert_close([found], [np.array(read)[[0, 1, 3, 4]]])
    assert len(ask(served, ["a cat, " * 99])[0]) > 40  # it grows by a third, and still fits


def test_rows_are_matched_back_although_their_number_is_right(connect, tei, unigram):
    served = connect(f"tei:{tei.url}", processor=unigram)
    ids = np.array(unigram.convert_tokens_to_ids(["▁dog", "s", "▁cat", ",", "▁runs"]))
    query = Query(Sample(ids, np.array([0, 0, 1, 2, 3])), np.arange(5) == 2)
    (read,) = tei.answer.embed_all(["dogs<mask>, runs"])
    assert len(read) == len(ids)
    assert_close(served.run([query], "tokens"), [np.array(read)[[0, 0, 1, 3, 4]]])


def test_a_backend_without_token_embeddings_is_pooled(connect, tei, local):
    stand_in = tei.answer
    tei.answer = lambda one: Reply({}, 424) if one.path == "/embed_all" else stand_in(one)
    served = connect(f"tei:{tei.url}")
    assert served.offers == ("pooled",)
    assert_close(ask(served, output="pooled"), token_means(local))


@pytest.mark.parametrize("prompt", ["", "the "])
def test_its_openai_route_gets_every_mask(connect, tei, tokenizer, prompt):
    tei.answer.prompt = prompt
    served = connect(f"openai:{tei.url}", processor=tokenizer, max_length=63)
    expected = tei.answer.embed(["the [MASK] runs to [MASK] river"])
    assert_close(ask(served, ["the xyz runs to a river"], "pooled"), np.array(expected))


def test_its_openai_route_cuts_no_text_that_masks_make_longer(connect, tei, unigram):
    served = connect(f"openai:{tei.url}", processor=unigram)
    (sample,) = served.preparer.prepare(["cat, " * 99])
    served.run([Query(sample, sample.cells % 2 == 0)], "pooled")
    (sent,) = tei.requests[-1].json["input"]
    assert len(sample.values) < len(tei.answer.tokenize([sent])[0]) <= tei.answer.window


def test_another_models_tokenizer_stops(connect, tei):
    reordered = [*tiny.SPECIALS, *reversed(tiny.WORDS)]
    other = transformers.BertTokenizer(vocab={word: i for i, word in enumerate(reordered)})
    with pytest.raises(ModelError, match="--processor is not the one"):
        connect(f"tei:{tei.url}", processor=other)


def test_a_model_without_a_mask_token_stops(connect, tei):
    plain = tokenizers.Tokenizer(tei.answer.tokenizer.model)
    plain.pre_tokenizer = tei.answer.tokenizer.pre_tokenizer
    tei.answer.tokenizer = plain
    with pytest.raises(ModelError, match=r"knows neither \[MASK\] nor <mask>"):
        connect(f"tei:{tei.url}")


def test_a_default_prompt_stops(connect, tei, tokenizer):
    tei.answer.prompt = "the "
    with pytest.raises(ModelError, match="default prompt"):
        connect(f"tei:{tei.url}", processor=tokenizer)


def test_a_classifier_stops_and_a_sparse_model_is_pooled(connect, tei):
    def announce(kind):
        tei.answer = edited(tei.answer, "/info", lambda info: info | {"model_type": kind})

    announce({"embedding": {"pooling": "splade"}})
    assert connect(f"tei:{tei.url}").offers == ("pooled",)
    announce({"classifier": {}})
    with pytest.raises(ModelError, match="classifier"):
        connect(f"tei:{tei.url}")


def test_the_fingerprint_follows_what_the_server_says_it_serves(connect, tei):
    first, again = (connect(f"tei:{tei.url}").fingerprint for _ in range(2))
    tei.answer = edited(tei.answer, "/info", lambda info: info | {"model_sha": "new"})
    assert first == again != connect(f"tei:{tei.url}").fingerprint


def test_images_are_refused(connect, tei):
    with pytest.raises(UsageError, match="kserve:"):
        connect(f"tei:{tei.url}", kind="image")
