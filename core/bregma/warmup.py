"""Small jobs that together reach every kernel, so that no later job waits for the compiler."""

from collections.abc import Callable

from bregma.evaluation import pair_scores
from bregma.inputs.json_parser import parse_json
from bregma.limits import Limits
from bregma.methods.interface import generate_noise, load_method
from bregma.options.methods import METHODS
from bregma.preprocessing.moments import compute_column_moments
from bregma.quantization.plan import plan_codebook

STEPS: list[Callable[[], object]] = [
    *(step for name in METHODS for step in load_method(name).WARMUP_STEPS),
    lambda: pair_scores(generate_noise(4, 2), [0, 0, 1, 1]),
    lambda: compute_column_moments(generate_noise(4, 2), None),
    lambda: plan_codebook(generate_noise(60, 2), 2),
    lambda: parse_json(b'{"data": [[0]], "k": 1}', Limits(), "The body", {"data": True}),
]
"""Independent of each other, so that separate processes can compile them in parallel."""


def warm_up() -> None:
    """Compile every kernel, or load it from the cache."""
    for step in STEPS:
        step()
