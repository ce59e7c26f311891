"""The documents that clients store and send in later requests: models and trees."""

from typing import Annotated, Literal

from pydantic import Field

from bregma.options.base import ClosedSchema, Count, Double, Int64, Integers, Matrix, Names, Vector
from bregma.options.methods import Method
from bregma.options.option_values import DistanceName, Missing, Scale, Transform

MODEL_FORMAT_VERSION = 2


class LongitudeWrap(ClosedSchema):
    """Multiples of 360 are added to a longitude so that it lies in [start, start + 360)."""

    start: Double
    input_start: Double
    """The start of the interval in which centers are returned: -180 or 0."""


class ModelColumn(ClosedSchema):
    """A table's column that gives one feature, or several."""

    name: str
    length: Count | None = None
    """For a column of vectors: their length."""
    categories: Annotated[Names, Field(min_length=1)] | None = None
    """For a categorical column: the values that each have a 0/1 feature."""
    boolean: bool | None = None
    """True for a column of text such as true and false, which gives one 0/1 feature."""
    sentinels: Annotated[Vector, Field(max_length=200)] | None = None
    """The numbers that mean "missing" in this column."""
    transform: Transform | None = None
    """With `scale=auto`: how the column's offset and divisor were chosen."""
    longitude: LongitudeWrap | None = None

    @property
    def is_indicator(self) -> bool:
        return bool(self.categories or self.boolean)

    @property
    def is_number(self) -> bool:
        return not (self.length or self.is_indicator)

    @property
    def feature_count(self) -> int:
        return len(self.categories) if self.categories else self.length or 1


class Preprocessing(ClosedSchema):
    """How an input's rows become the numbers that are clustered."""

    n_features: Count
    columns: Annotated[list[ModelColumn], Field(fail_fast=True)] | None = None
    """The table's columns, in the order of the features. New tables are matched by name."""
    id_column: str | None = None
    missing: Missing
    missing_values: Annotated[Names, Field(max_length=100)] | None = None
    means: Vector | None = None
    """With `missing=mean` or `auto`: the value imputed for each feature."""
    scale: Scale
    offsets: Vector | None = None
    """With an affine `scale`: a feature becomes (value - offset) / divisor."""
    divisors: Vector | None = None
    """0 marks a constant feature, which becomes 0."""

    def get_min_format_version(self) -> int:
        """Return the lowest `format_version` that can express this preprocessing."""
        is_version_1 = (
            self.missing != "auto"
            and self.scale in ("none", "standard", "range", "row_sum")
            and not any(column.boolean or column.sentinels for column in self.columns or ())
        )
        return 1 if is_version_1 else 2


class ModelWhitening(ClosedSchema):
    """Under `mahalanobis` a row x becomes (x - origin) @ forward."""

    origin: Vector
    forward: Matrix


class ModelPrototypes(ClosedSchema):
    """A row gets the label of its nearest point; a tie goes to the first."""

    points: Matrix
    """After preprocessing and whitening: the centers, and any training rows that are needed."""
    labels: Integers
    """The label of each of `points`."""


class ModelLabeledRows(ClosedSchema):
    """A row gets the label of its nearest stored row, or -1 beyond that row's radius."""

    points: Matrix | None = None
    """The stored rows, after preprocessing and whitening. A tie goes to the first."""
    fingerprints: Names | None = None
    """Replaces `points` for rows of bits under `tanimoto`, in hexadecimal."""
    labels: Integers
    """The label of each stored row; -1 for noise."""
    radius: Annotated[Double, Field(ge=0)] | None = None
    """The radius of all stored rows."""
    radii: Vector | None = None
    """Replaces `radius`: one for each stored row. With neither, there is no limit."""


class ModelMixture(ClosedSchema):
    """A row gets the label of its most probable component; a tie goes to the first."""

    proportions: Vector
    """The prior probability of each of `centers`."""
    covariances: Annotated[list[Matrix], Field(fail_fast=True)] | None = None
    """For `full`, a matrix for each component; for `tied`, one for all."""
    variances: Matrix | None = None
    """Replaces `covariances`: k × d for `diagonal`, k × 1 for `spherical`, otherwise 1 × 1."""


class ModelTrimming(ClosedSchema):
    """From `trim`: a row gets the label -1 if its `row_distances` value exceeds `max_distance`."""

    max_distance: Annotated[Double, Field(ge=0)]


class ModelDocument(ClosedSchema):
    """All that `/assign` needs. Store it as it is; every later release reads it."""

    format_version: Annotated[Int64, Field(ge=1, le=MODEL_FORMAT_VERSION)]
    """2 with `prototypes`, `labeled_rows`, `mixture` or `trimming`, otherwise 1."""
    method: Method
    distance: DistanceName
    alpha: Annotated[Double, Field(ge=2, le=100)] | None = None
    p: Annotated[Double, Field(ge=1)] | None = None
    smoothing: Annotated[Double, Field(ge=0)]
    whitening: ModelWhitening | None = None
    centers: Matrix | None = None
    """After preprocessing and whitening. A tie goes to the first."""
    labels: Integers | None = None
    """The label of each of `centers`. New models list them in label order."""
    prototypes: ModelPrototypes | None = None
    """Replaces `centers` for labeling, if those would give a training row another label."""
    labeled_rows: ModelLabeledRows | None = None
    """Replaces `centers` and `labels` in the model of a density method."""
    mixture: ModelMixture | None = None
    """The other parameters of a mixture whose means are `centers`."""
    trimming: ModelTrimming | None = None
    preprocessing: Preprocessing


class TreeDocument(ClosedSchema):
    """A hierarchy in SciPy's format."""

    leaves: Literal["rows", "clusters"] = "rows"
    """The leaves of a divisive or HDBSCAN tree are its clusters, numbered as in `labels`."""
    linkage: Matrix
    """One row per merge: two nodes, the height, and the number of leaves below."""
    skipped_rows: Integers | None = None
    """The input's rows that are not in the tree. The leaves are the others, in order."""
    condensed: Matrix | None = None
    """HDBSCAN's nodes: the parent's index, the distance at which it ends, its size and label."""
