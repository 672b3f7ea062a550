"""A hash of all that an object holds, the same in every process and after saving and loading.

It walks the state that pickle would save, so no attribute has to be named. A pickle itself would
not do: its bytes depend on which objects are shared, on the order of sets, and on padding.
"""

from __future__ import annotations

import copyreg
import hashlib
import re
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.neighbors import BallTree, KDTree

# Attributes that tell of the process, the machine or the clock, and not of the model.
_INCIDENTAL = re.compile(r"_sklearn_version|_stop_words_id|n_threads|.*(fit|score)_time_?")


def state_fingerprint(model: Any) -> str:
    """SHA-256. Nothing is unpickled or imported."""
    return _Hasher().digest(model).hex()


class _Hasher:
    def __init__(self) -> None:
        self.done: dict[int, tuple[Any, bytes]] = {}  # keeps each object, lest its id be reused

    def digest(self, value: Any) -> bytes:
        if isinstance(value, np.generic) and np.ndim(plain := value.item()) == 0:
            value = plain if isinstance(plain, int | float | str | bytes) else repr(plain)
        if value is None or isinstance(value, int | float | complex | str):
            return hashlib.sha256(ascii(value).encode()).digest()
        if id(value) not in self.done:
            self.done[id(value)] = value, b"cycle"
            digest = hashlib.sha256()
            for part in self._parts(value):
                digest.update(part)
            self.done[id(value)] = value, digest.digest()
        return self.done[id(value)][1]

    def _parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, bytes | bytearray):
            yield value
        elif isinstance(value, np.ndarray):
            yield self.digest(value.shape)
            if value.dtype.names:  # field by field, which skips the padding between them
                yield from (self.digest(value[name]) for name in value.dtype.names)
            elif value.dtype.kind in "OUT":
                yield from map(self.digest, value.ravel().tolist())
            else:
                yield value.dtype.str.encode()
                yield np.ascontiguousarray(np.ma.filled(value)).reshape(-1).view(np.uint8)
        elif isinstance(value, set | frozenset):
            yield from sorted(map(self.digest, value))
        elif isinstance(value, Mapping):
            pairs = sorted(((self.digest(key), key) for key in value), key=lambda pair: pair[0])
            yield from (name + self.digest(value[key]) for name, key in pairs if _matters(key))
        elif isinstance(value, list | tuple):
            yield from map(self.digest, value)
        else:
            yield self.digest((type(value).__qualname__, _state(value)))


def _matters(key: Any) -> bool:
    return not (isinstance(key, str) and _INCIDENTAL.fullmatch(key))


def _state(value: Any) -> Any:
    """What defines an object, in simpler ones."""
    libraries = {cls.__module__.partition(".")[0] for cls in type(value).__mro__}
    if isinstance(value, type | ModuleType):
        return value.__name__
    if isinstance(value, FunctionType):  # without its globals, which reach the whole program
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return value.__code__, value.__defaults__, value.__kwdefaults__, cells
    if isinstance(value, CodeType):
        return value.co_code, value.co_consts, value.co_names
    if sparse.issparse(value):
        entries = sparse.coo_array(value, copy=True)
        entries.sum_duplicates()
        return entries.shape, entries.coords, entries.data
    if isinstance(value, pd.DataFrame | pd.Series | pd.Index):
        return value.to_numpy(), [axis.to_numpy() for axis in getattr(value, "axes", ())]
    if isinstance(value, KDTree | BallTree):  # which also count the queries that they answer
        return value.get_arrays()[0]
    if isinstance(value, np.random.RandomState):  # a file need not keep the seed of its state
        return value.get_state(legacy=False)
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if "torch" in libraries and hasattr(value, "dequantize"):  # a tensor
        dense = value.detach().cpu().to_dense()
        narrow = dense.is_quantized or (dense.is_floating_point() and dense.itemsize < 4)
        return (dense.dequantize() if narrow else dense).numpy()
    if "xgboost" in libraries and hasattr(value, "save_raw"):  # its pickle has run-time settings
        return value.save_raw()
    if "lightgbm" in libraries and hasattr(value, "model_to_string"):
        return value.model_to_string(num_iteration=-1), value.best_iteration
    try:
        reduce = copyreg.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:  # noqa: BLE001 - a lock or a handle refuses in any way it likes
        return getattr(value, "__dict__", None)
    if isinstance(reduced, str):
        return reduced
    return [list(part) if isinstance(part, Iterator) else part for part in reduced[1:]]
