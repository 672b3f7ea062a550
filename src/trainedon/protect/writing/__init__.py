"""Writes a source out again as two sets, each in the source's own format and order."""

from __future__ import annotations

from trainedon.protect.writing import files, lines, parquet
from trainedon.protect.writing.job import Job, Written

__all__ = ["Job", "Written", "write_sets"]


def write_sets(job: Job) -> Written:
    """Fill published/ and private/ with what the dealer gives each of them."""
    for folder in job.folders:
        folder.mkdir()
    if job.table is None:
        return files.write(job)
    return (lines if job.table.schema is None else parquet).write(job, job.table)
