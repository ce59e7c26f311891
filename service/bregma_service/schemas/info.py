"""The response of `GET /info`."""

from bregma.limits import Limits
from bregma.options.base import Schema
from bregma.options.compatibility import LINKAGE_DISTANCES
from bregma.options.media_types import FILE_TYPES
from bregma.options.methods import METHODS
from bregma.options.option_values import DistanceName


class Info(Schema):
    """The service's version, limits and supported inputs."""

    version: str
    limits: Limits
    methods: dict[str, list[DistanceName]]
    """The distances that each method takes."""
    linkages: dict[str, list[DistanceName]]
    """The distances that each agglomerative linkage takes."""
    file_types: list[str]
    """The media types of raw bodies and uploads."""


def describe_service(version: str, limits: Limits) -> Info:
    """Only the limits are copied from `limits`, which may be settings that hold secrets."""
    return Info(
        version=version,
        limits=Limits(**{name: getattr(limits, name) for name in Limits.model_fields}),
        methods={name: list(method.spec.distances) for name, method in METHODS.items()},
        linkages={name: list(distances) for name, distances in LINKAGE_DISTANCES.items()},
        file_types=list(FILE_TYPES),
    )
