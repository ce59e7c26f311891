"""Converting the option `initial_centers` to rows in the order and scale of the features."""

from numpy.typing import ArrayLike

from bregma.errors import InputError, format_values
from bregma.options.operations import ClusterOptions
from bregma.preprocessing.features import FeatureOrigin
from bregma.preprocessing.preprocessed_data import PreprocessedData


def convert_initial_centers(
    prepared: PreprocessedData, options: ClusterOptions
) -> ArrayLike | None:
    """`initial_centers` are in the input's units, as returned centers are."""
    if options.initial_centers is None:
        return None
    origin = prepared.features.origin
    names = origin.get_feature_names() if origin else None
    centers = [
        _order_values(center, index, names) if isinstance(center, dict) else center
        for index, center in enumerate(options.initial_centers)
    ]
    if prepared.scaling.scale == "none":
        return centers
    return prepared.scale_points(centers, "initial_centers") + (options.smoothing or 0)


def check_record_centers(origin: FeatureOrigin | None, options: ClusterOptions) -> None:
    """Reject centers given as lists if only the key order of records defines the column order."""
    if origin is None or all(isinstance(center, dict) for center in options.initial_centers or ()):
        return
    if len(origin.columns) > 1 and not options.columns:
        raise _build_error(
            "The keys of records have no order, so a list in initial_centers is ambiguous. Send "
            f"objects with the keys {format_values(origin.get_feature_names())}, "
            "or set the order in columns."
        )


def _order_values(center: dict[str, float], index: int, names: list[str] | None) -> list[float]:
    subject = f"initial_centers[{index}]"
    if names is None:
        raise _build_error(
            f"{subject} is an object, but the input has no column names. Send lists."
        )
    if len(set(names)) < len(names):
        raise _build_error(f"{subject} is an object, but feature names repeat. Send lists.")
    if missing_names := [name for name in names if name not in center]:
        raise _build_error(f"{subject} has no value for {format_values(missing_names)}.")
    if unknown_names := sorted(center.keys() - names):
        raise _build_error(
            f"{subject} has {format_values(unknown_names)}, "
            f"but the features are {format_values(names)}."
        )
    return [center[name] for name in names]


def _build_error(detail: str) -> InputError:
    return InputError("bad_initial_centers", detail)
