"""Against the real llama.cpp server."""

import pytest
import tokenizers
import transformers

from tests.models import tiny
from tests.servers import front, real
from tests.servers.answers import ask, assert_close, assert_word_means, token_means
from tests.servers.conftest import require
from tests.servers.front import edited, failing
from trainedon.errors import ModelError
from trainedon.models.remote.spelling import words_of

ROUNDING = 0.01  # llama.cpp takes GELU from a table of half-precision values


def test_gives_the_models_own_embeddings(connect, llamacpp_url, local, tokenizer):
    served = connect(f"llamacpp:{llamacpp_url}", processor=tokenizer)
    assert served.offers == ("tokens", "pooled")
    assert served.preparer.settings == local.preparer.settings
    queries = tiny.queries(local, [*tiny.texts(40), "xyzw " * 99, "a [MASK] dog"])
    assert_close(served.run(queries, "tokens"), local.run(queries, "tokens"), ROUNDING)
    assert_close(ask(served, output="pooled"), token_means(local), ROUNDING)


def test_needs_no_tokenizer(connect, llamacpp_url, local):
    served = connect(f"llamacpp:{llamacpp_url}/embeddings")
    assert_word_means(served, local, ROUNDING)
    literal = ["[MASK] a dog"]
    assert_close(ask(served, literal, "pooled"), token_means(local, literal), ROUNDING)


def test_a_text_is_tokenized_whole_where_its_words_alone_would_differ(connect, tmp_path):
    require("llamacpp")
    pieces = [*tiny.SPECIALS, "▁", "▁it", "▁a", "▁cat", "s", "'", ",", "-", "▁(", ")", "a", "cat"]
    backend = tokenizers.Tokenizer(tokenizers.models.Unigram([(p, -1.0) for p in pieces], 1))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    roles = ("pad_token", "unk_token", "cls_token", "sep_token", "mask_token")
    tokenizer = transformers.TokenizersBackend(
        tokenizer_object=backend, **dict(zip(roles, tiny.SPECIALS, strict=True))
    )
    model = tiny.text_model("BertModel", vocab_size=len(pieces))
    file = real.write_gguf(model, tokenizer, tmp_path / "unigram.gguf")
    with real.llamacpp(file, "none") as url, front.proxy(url) as server:
        ask(connect(f"llamacpp:{server.url}"), ["it's a-cats, (a) cat"])
    sent = tokenizer.convert_ids_to_tokens(server.requests[-1].json["input"][0])
    spelt = ["▁it", "[MASK]", "s", "▁a", "[MASK]", "cat", "s", ",", "[MASK]", "a", ")", "[MASK]"]
    assert sent[: len(spelt)] == spelt


def test_pieces_find_their_words_through_split_characters_and_changed_spelling():
    pieces = [b"cafe", b" \xe4", b"\xb8\xad", "文".encode(), b" <unk>", b" fi", b"n", b"."]
    assert words_of("Café 中文 ☃ ﬁn.", pieces).tolist() == [0, 1, 1, 2, 3, 4, 4, 5]


def test_a_server_that_pools_offers_pooled_alone(connect, openai_url, local):
    served = connect(f"llamacpp:{openai_url}")
    assert served.offers == ("pooled",)
    assert_close(ask(served, output="pooled"), token_means(local), ROUNDING)


def test_failing_requests_and_reversed_replies_change_nothing(connect, llamacpp, local, tokenizer):
    backwards = edited(llamacpp.answer, "/embeddings", lambda reply: reply[::-1])
    llamacpp.answer = failing(backwards, every=3)
    served = connect(f"llamacpp:{llamacpp.url}", processor=tokenizer, batch_size=2)
    assert_close(ask(served), ask(local), ROUNDING)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda reply: reply[1:], "7 answers to 8 inputs"),
        (lambda reply: [reply[1], *reply[1:]], "repeated or unknown index"),
        (lambda reply: [one | {"index": one["index"] - 1} for one in reply], "unknown index"),
    ],
)
def test_wrong_indices_stop(connect, llamacpp, edit, message):
    served = connect(f"llamacpp:{llamacpp.url}")
    llamacpp.answer = edited(llamacpp.answer, "/embeddings", edit)
    with pytest.raises(ModelError, match=message):
        ask(served)


def test_finds_an_unannounced_limit_and_uses_the_key(connect, gguf_file, monkeypatch):
    with real.llamacpp(gguf_file, "none", "--ubatch-size", 40, "--api-key", "right-key") as url:
        with pytest.raises(ModelError, match=r"401.*TRAINEDON_API_KEY"):
            connect(f"llamacpp:{url}")
        monkeypatch.setenv("TRAINEDON_API_KEY", "right-key")
        served = connect(f"llamacpp:{url}")
        assert served.preparer.settings["max_length"] == 40
        assert len(ask(served, ["the cat " * 99])[0]) == 38
