"""Opening the suspect and the reference, each at the access that its method will use."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace

from trainedon import progress
from trainedon.audits.settings import Settings
from trainedon.errors import InputError
from trainedon.methods import choose_access, new_method
from trainedon.methods.base import Method
from trainedon.models.cache import Cache
from trainedon.models.encoder import ModelOptions
from trainedon.models.sources import open_model
from trainedon.models.suspect import Suspect


@contextmanager
def open_suspect(
    model: object, options: ModelOptions, method: str, most: str, cache: Cache | None = None
) -> Iterator[Suspect]:
    with progress.task("Opening the model"):
        encoder = open_model(model, options)
    try:
        yield Suspect(encoder, options, choose_access(encoder, method, most), cache)
    finally:
        if encoder is not model:
            encoder.close()


@contextmanager
def open_reference(
    model: object, options: ModelOptions, settings: Settings, method: Method, cache: Cache | None
) -> Iterator[Method]:
    """Options that describe the suspect's files or server say nothing about the reference."""
    suspect, own = method.suspect, replace(options, output_kind=None, family=None, served_name=None)
    if isinstance(model, str | os.PathLike):  # a live one has no tokenizer but the given
        own = replace(own, processor=None)
    most = "auto" if suspect.access == "head" else suspect.access
    with open_suspect(model, own, settings.method, most, cache) as theirs:
        if theirs.encoder.fingerprint == suspect.encoder.fingerprint:
            raise InputError(
                "The reference is the suspect itself, which would cancel any effect. Give "
                "--reference a model that saw neither set, or leave it out."
            )
        yield reference_method(theirs, method, settings)


def reference_method(theirs: Suspect, method: Method, settings: Settings) -> Method:
    """Equal knobs give equal masks, which is what makes a reference's scores comparable."""
    shared = asdict(method.knobs) if theirs.access == method.suspect.access else {}
    return new_method(settings.method, theirs, shared, settings.seed)
