"""A Python function as the suspect."""

from __future__ import annotations

import hashlib
import inspect
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from trainedon.errors import ModelError
from trainedon.models.encoder import Access, ModelOptions, Query
from trainedon.models.graph import Graph, Tensor
from trainedon.models.local import LocalEncoder, trial_query
from trainedon.models.outputs import convert_outputs
from trainedon.models.processors import text_preparer
from trainedon.models.text import LONGEST
from trainedon.models.words import MASKS, WithoutLiteralMasks, WordPreparer, masked_text

PIXELS = (Tensor("pixel_values", np.float32, (-1, 3, -1, -1)),)
IDS = (Tensor("input_ids", np.int64, (-1, -1)), Tensor("attention_mask", np.int64, (-1, -1)))


def open_function(function: Callable[..., Any], options: ModelOptions) -> LocalEncoder:
    """A function of texts takes strings, or else token ids and their attention mask."""
    if options.kind == "text" and not takes_mask(function):
        return StringFunction(function, options)
    return ArrayFunction(function, options)


def takes_mask(function: Callable[..., Any]) -> bool:
    """Whether the second parameter is required, or is named as a mask."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # compiled functions may have no signature
        return False
    return any(
        (one.default is one.empty or "mask" in one.name)
        and one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)
        for one in parameters[1:2]
    )


def named_arrays(result: Any) -> dict[str, Any]:
    """A result as arrays by name. Of a tuple or mapping, only the arrays count."""
    if isinstance(result, tuple):
        result = {f"output {index}": part for index, part in enumerate(result)}
    if not isinstance(result, Mapping):
        return {"output": _to_numpy(result)}
    arrays = {str(name): _to_numpy(part) for name, part in result.items()}
    return {name: part for name, part in arrays.items() if getattr(part, "ndim", 0) > 0}


def _to_numpy(values: Any) -> Any:
    return values.detach().float().cpu().numpy() if hasattr(values, "detach") else values


class _Function(LocalEncoder):
    """Its weights are out of sight, so its answer to a made-up input stands in for them."""

    opaque = True
    _receives: str

    def __init__(self, function: Callable[..., Any], options: ModelOptions) -> None:
        name = getattr(function, "__qualname__", type(function).__name__)
        super().__init__(name, options.batch_size)
        self._function, self._options = function, options
        with self._blamed():
            answers = self._probe()
        self._probes += 1
        self.fingerprint = hashlib.sha256(b"".join(one.tobytes() for one in answers)).hexdigest()

    @abstractmethod
    def _probe(self) -> Sequence[np.ndarray]:
        """Set `preparer` and `offers`, and return the answers that showed them."""

    def _failure(self, cause: str) -> ModelError:
        return ModelError(f"The function {self.name} failed: {cause} It receives {self._receives}.")


class ArrayFunction(_Function):
    """Takes a batch of pixels, or of token ids with their attention mask."""

    def _probe(self) -> Sequence[np.ndarray]:
        inputs = PIXELS if self._options.kind == "image" else IDS
        self._receives = "NumPy arrays: " + (
            "normalised float32 pixels of shape (batch, 3, height, width)"
            if inputs is PIXELS
            else "token ids and their attention mask, int64 of shape (batch, tokens)"
        )
        self._graph = Graph(inputs, (), self._call, self._options)
        answers = self._graph.probe()
        self.preparer, self.offers = self._graph.preparer, self._graph.offers
        return list(answers.values())

    def _call(self, feed: dict[str, np.ndarray], _names: Sequence[str]) -> dict[str, Any]:
        return named_arrays(self._function(*feed.values()))

    def _answer(self, queries: Sequence[Query], output: Access) -> Sequence[np.ndarray]:
        return self._graph.answer(queries, output)


class StringFunction(_Function):
    """Takes a list of strings, in which hidden words are spelt as the mask token."""

    offers = ("pooled",)
    whole_words = True
    _receives = "a list of strings; give it two parameters to get token ids and their mask instead"

    def _probe(self) -> Sequence[np.ndarray]:
        self._mask, length = MASKS[0], self._options.max_length or LONGEST
        if self._options.processor is not None:
            tokens = text_preparer(self._options)
            self._mask, length = tokens.tokenizer.mask_token, tokens.max_length
        self.preparer = WithoutLiteralMasks(WordPreparer(length), self._mask)
        return self._answer([trial_query(self.preparer, "text")], "pooled")

    def _answer(self, queries: Sequence[Query], output: Access) -> Sequence[np.ndarray]:
        result = self._function([masked_text(query, self._mask) for query in queries])
        values = convert_outputs(_to_numpy(result), self._options.output_kind, len(queries))
        if values.ndim != 2:
            raise ModelError(
                f"The function {self.name} returns one vector a token, which cannot be matched to "
                "words. Have it take (input_ids, attention_mask), and name its tokenizer with "
                "--processor; or have it return one vector a text."
            )
        return list(values)
