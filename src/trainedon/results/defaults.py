"""The plan of a default audit, which `verify` follows and a seal fixes."""

from typing import Any, Final

ALPHA = 0.01
LEAST_ALPHA, MOST_ALPHA = 1e-5, 0.2  # a smaller one needs more shuffles than anyone would wait for
MAX_QUERIES = 200_000
PLAN: dict[str, Any] = {"method": "auto", "access": "auto", "min_effect": 0.03}
METHOD_VERSION = 1  # what `auto` means in a seal; raise it when its scores or its test change
SEALED_PRECISION: Final = "float32"  # so that a choice of hardware is no choice of scores
