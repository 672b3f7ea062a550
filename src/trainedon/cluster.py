"""Independent jobs on a Ray cluster that is already running."""

from __future__ import annotations

import logging
import os
import signal
import socket
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

from trainedon.errors import InputError, TrainedOnError, UsageError

Value = TypeVar("Value")
Arguments = tuple[Any, ...]
RETRIES = 3  # of a job whose worker died
_DEATHS = (
    "WorkerCrashedError",
    "OutOfMemoryError",
    "NodeDiedError",
    "LocalRayletDiedError",
    "ObjectLostError",
)
_PATIENCE = 5  # seconds to wait for an address to answer
_HTTP2_HELLO, _HTTP2_SETTINGS = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"\x04"


class ClusterError(TrainedOnError):
    """The cluster could not run a job."""


@dataclass(frozen=True)
class Cluster:
    _ray: Any

    def put(self, value: Value) -> Callable[[], Value]:
        """Store a value once. The function returned fetches it, on any worker."""
        return partial(_fetch, self._ray.put(value))

    def finishing(
        self, work: Callable[..., Value], jobs: Iterable[Arguments], device: str | None
    ) -> Generator[tuple[int, Value | Exception], None, None]:
        """Yield each job's position and its result or error, in the order that they finish.

        `work` is sent once. A job takes a GPU if `device` allows one and the cluster has any.
        """
        ray = self._ray
        running: dict[Any, tuple[int, Arguments, int]] = {}  # position, job and retries left
        gpus = int(device != "cpu" and "GPU" in ray.cluster_resources())
        # Allowed any retry, Ray repeats without end a job that it killed for its memory.
        task = ray.remote(num_gpus=gpus, max_retries=0, scheduling_strategy="SPREAD")(_call)
        try:
            shared = ray.put(work)
        except TypeError as error:
            raise self._explained(error) from None
        try:
            for position, job in enumerate(jobs):
                try:
                    running[task.remote(shared, job)] = position, job, RETRIES
                except TypeError as error:
                    yield position, self._explained(error)
            while running:
                (done,), _ = ray.wait(list(running))
                position, job, retries = running.pop(done)
                try:
                    outcome = deepcopy(ray.get(done))  # it must outlive the connection
                except ray.exceptions.RayError as error:
                    if retries and self._died(error):
                        running[task.remote(shared, job)] = position, job, retries - 1
                        continue
                    outcome = self._explained(error)
                yield position, outcome
        finally:
            for unfinished in running:
                ray.cancel(unfinished, force=True)

    def starmap(
        self, work: Callable[..., Value], jobs: Iterable[Arguments], device: str | None
    ) -> Generator[Value, None, None]:
        """The results in the jobs' order. The first error cancels the rest, and is raised."""
        early, due = {}, 0
        with closing(self.finishing(work, jobs, device)) as outcomes:
            for position, outcome in outcomes:
                if isinstance(outcome, Exception):
                    raise outcome
                early[position] = outcome
                while due in early:
                    yield early.pop(due)
                    due += 1

    def _died(self, error: Exception) -> bool:
        return isinstance(error, tuple(getattr(self._ray.exceptions, name) for name in _DEATHS))

    def _explained(self, error: Exception) -> ClusterError:
        """Ray's own words stay out: they quote the arguments, which can hold items."""
        if self._died(error):
            return ClusterError(
                f"Its Ray worker died {RETRIES + 1} times ({type(error).__name__}). Check that a "
                "node has the memory for it, or run it without --ray."
            )
        cause = getattr(error, "cause", None) or error
        cause = getattr(cause, "client_exc", None) or cause
        module = f" for {cause.name}" if isinstance(cause, ImportError) and cause.name else ""
        return ClusterError(
            f"Ray could not run this ({type(cause).__name__}{module}). Every node needs the same "
            "packages as this machine, and Python objects must pickle; or leave out --ray."
        )


def _fetch(reference: Any) -> Any:
    return _import_ray().get(reference)


def _call(work: Callable[..., Any], job: Arguments) -> Any:
    """An error is returned, since Ray would log and print the traceback of a raised one."""
    try:
        return work(*deepcopy(job))  # Ray hands out arrays as read-only views of its store
    except TrainedOnError as error:
        return error
    except Exception as error:  # noqa: BLE001
        return ClusterError(
            f"It raised {type(error).__name__} on a Ray worker, in words that may repeat an item. "
            "Check the nodes' memory and packages, or run it without --ray to read them."
        )


@contextmanager
def connected(address: str | None) -> Iterator[Cluster | None]:
    """Join the cluster at HOST:PORT or `auto`, if any. A connection of the caller's stays open."""
    if address is None:
        yield None
        return
    endpoint = None if address == "auto" else _endpoint(address)
    ray = _import_ray()
    with ExitStack() as stack:
        if not ray.is_initialized():
            if endpoint is not None:
                _require_answer(address, endpoint)
            _join(ray, address, stack)
        elif endpoint is not None and address != (joined := ray.get_runtime_context().gcs_address):
            raise UsageError(
                f"This process is connected to the Ray cluster at {joined}, not {address}. Give "
                'ray="auto" to use that one, or call ray.shutdown() first.'
            )
        yield Cluster(ray)


def _join(ray: Any, address: str, stack: ExitStack) -> None:
    if threading.current_thread() is threading.main_thread():  # Ray installs its own handler
        stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
    # Ray reports a dead worker on stdout, where --json goes, and has no public switch for that.
    printer, switch = ray._private.worker, "_worker_logs_enabled"
    stack.callback(setattr, printer, switch, getattr(printer, switch, True))
    setattr(printer, switch, False)
    stack.callback(ray.shutdown)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(
            f"Cannot join the Ray cluster at {address}: {str(error).strip().rstrip('.')}. Run "
            "trainedon on one of its nodes, with the same versions of Python and Ray."
        ) from None


def _import_ray() -> Any:
    try:
        import ray
    except ImportError:
        raise InputError("--ray needs an extra: pip install 'trainedon[ray]'") from None
    return ray


def _endpoint(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and parts.netloc == address:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise UsageError("--ray takes HOST:PORT, as `ray start --head` prints it, or auto.")


def _require_answer(address: str, endpoint: tuple[str, int]) -> None:
    """Ray itself retries a wrong address for minutes. Its head speaks gRPC, and so HTTP/2."""
    try:
        with socket.create_connection(endpoint, _PATIENCE) as line:
            if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
                return
            line.sendall(_HTTP2_HELLO)
            if line.recv(4)[3:] == _HTTP2_SETTINGS:
                return
        cause = "another kind of server is there"
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or str(error)
    raise InputError(
        f"No Ray cluster answers at {address} ({cause}). Give the address that "
        "`ray start --head` printed, not the dashboard's, or leave out --ray."
    )
