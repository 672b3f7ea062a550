"""A stand-in for Text Embeddings Inference 1.9, which has no package to install.

It follows the server's API and its habit of decoding ids and tokenizing them again.
"""

from dataclasses import dataclass

import numpy as np
import tokenizers
import torch

from tests.servers.front import Reply


class InvalidError(Exception):
    pass


@dataclass
class Tei:
    model: torch.nn.Module  # a BertModel
    tokenizer: tokenizers.Tokenizer
    window: int = 64
    batch: int = 32
    prompt: str = ""

    def __call__(self, request):
        routes = {
            "/info": self.info,
            "/tokenize": self.tokenize,
            "/decode": self.decode,
            "/embed": self.embed,
            "/embed_all": self.embed_all,
            "/v1/embeddings": self.openai,
        }
        if request.path not in routes:
            return Reply(b"", 404)
        try:
            return Reply(routes[request.path](**(request.json if request.body else {})))
        except InvalidError as error:
            return Reply({"error": str(error), "error_type": "Validation"}, 422)

    def info(self):
        return {
            "model_id": "tiny",
            "model_sha": None,
            "model_dtype": "float32",
            "model_type": {"embedding": {"pooling": "mean"}},
            "max_input_length": self.window,
            "max_client_batch_size": self.batch,
            "auto_truncate": True,
        }

    def tokenize(self, inputs, add_special_tokens=True):
        texts = [self.prompt + text for text in self._batch(inputs)]
        return [list(self._tokens(text, add_special_tokens)) for text in texts]

    def decode(self, ids, skip_special_tokens=True):
        return [self.tokenizer.decode(one, skip_special_tokens) for one in self._batch(ids)]

    def embed(self, inputs, truncate=True, normalize=True):
        vectors = [rows.mean(axis=0) for rows in self._rows(inputs, truncate)]
        return [(one / np.linalg.norm(one) if normalize else one).tolist() for one in vectors]

    def embed_all(self, inputs, truncate=True):
        return [rows.tolist() for rows in self._rows(inputs, truncate)]

    def openai(self, input, **_):
        return {"data": [{"index": i, "embedding": v} for i, v in enumerate(self.embed(input))]}

    def _batch(self, inputs):
        if len(inputs) > self.batch:
            raise InvalidError(f"batch size {len(inputs)} is over the maximum of {self.batch}")
        return inputs

    def _tokens(self, text, specials):
        found = self.tokenizer.encode(text, add_special_tokens=specials)
        for id_, span, special in zip(
            found.ids, found.offsets, found.special_tokens_mask, strict=True
        ):
            start, stop = (None if special else len(text[:place].encode()) for place in span)
            yield {"id": id_, "special": bool(special), "start": start, "stop": stop}

    def _read(self, one, truncate):
        adds = isinstance(one, str) or bool(self.prompt)
        text = one if isinstance(one, str) else self.tokenizer.decode(one, adds)
        ids = self.tokenizer.encode(self.prompt + text, add_special_tokens=adds).ids
        if len(ids) > self.window and not truncate:
            raise InvalidError(f"inputs may have {self.window} tokens, not {len(ids)}")
        return torch.tensor(ids[: self.window])

    @torch.no_grad()
    def _rows(self, inputs, truncate):
        read = [self._read(one, truncate) for one in self._batch(inputs)]
        ids = torch.nn.utils.rnn.pad_sequence(read, batch_first=True, padding_value=-1)
        states = self.model(ids.clamp(min=0), attention_mask=ids >= 0).last_hidden_state.numpy()
        return [rows[: len(one)] for rows, one in zip(states, read, strict=True)]
