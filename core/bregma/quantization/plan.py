"""`plan_codebook`: prediction of a codebook's size, error and center density."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from bregma.assignment.objective import Objective
from bregma.data.arrays import (
    FloatArray,
    MatrixLike,
    convert_to_dense,
    convert_to_matrix,
    convert_to_rows,
    copy_if_shared,
    make_read_only,
    validate_weights,
)
from bregma.distances.bregman_transform import fit_space
from bregma.errors import InputError, Notice
from bregma.methods.kmeans.effort import check_seed
from bregma.methods.kmeans.lloyd import TooFewRowsError
from bregma.options.option_values import BregmanDistance
from bregma.quantization.asymptotic_coefficient import STRATUM_COUNT, AsymptoticLaw, estimate_law
from bregma.quantization.cross_validation import MAX_SAMPLE_ROWS, CrossValidator
from bregma.quantization.density import compute_center_density
from bregma.quantization.empirical_distribution import (
    EmpiricalDistribution,
    build_empirical_distribution,
)
from bregma.quantization.error_prediction import MAX_K, Basis, ErrorPredictor
from bregma.quantization.notices import (
    LAW_REQUIREMENTS,
    generate_basis_notices,
    generate_law_notices,
)
from bregma.quantization.recursive_bisection import RecursiveBisection
from bregma.runtime.threads import limit_blas_threads

_MAX_DENSIFIED_ELEMENTS = 2**27


@dataclass(frozen=True, eq=False)
class CodebookPlan:
    """The result of `plan_codebook`.

    Errors are per unit of weight: the mean of D(row, nearest center)**order.

    Attributes
    ----------
    k : int
        The number of centers.
    k_range : tuple of int or None
        With `target_error`: the smallest k that may suffice, and a k that should.
    predicted_error : float
        The predicted error of `k` centers.
    error_range : tuple of float
        The lower and upper end of the prediction.
    basis : {"theorem", "extrapolation", "halving"}
        The prediction's method. Except under "halving", `predicted_error` is
        ``coefficient * k**rate_exponent``.
    dimension : int
        The intrinsic dimension: that of the subspace or manifold on which the rows lie.
    rate_exponent : float
        ``-2 * order / dimension``.
    notices : tuple of Notice
        Warnings about the input and about assumptions of the theorems that do not hold.
    """

    k: int
    k_range: tuple[int, int] | None
    predicted_error: float
    error_range: tuple[float, float]
    basis: Basis
    dimension: int
    rate_exponent: float
    notices: tuple[Notice, ...]
    _distribution: EmpiricalDistribution = field(repr=False)
    _law: AsymptoticLaw | None = field(repr=False)
    _rows: FloatArray = field(repr=False)
    _validator: CrossValidator = field(repr=False)

    @property
    def new_rows_error(self) -> float | None:
        """The error on new rows of centers fitted to these; None if k exceeds their number.

        It is cross-validated on first use, and may be infinite under KL.
        """
        if self.k > self._validator.row_count:
            return None
        return self._validator.estimate_error(self.k).mean

    @property
    def coefficient_range(self) -> tuple[float, float] | None:
        """Theorem 1's Q; above two dimensions, with the ball's and with Zador's constant."""
        return self._law.coefficients if self._law else None

    @property
    def coefficient(self) -> float | None:
        """Q. Above two dimensions it is the lower bound, which good cells come far closer to."""
        return self.coefficient_range[0] if self.coefficient_range else None

    def center_density(self, points: ArrayLike | None = None) -> FloatArray:
        """Compute Theorem 2's density of centers, which integrates to 1.

        Parameters
        ----------
        points : array_like of shape (point_count, column_count), optional
            Where to evaluate the density. By default, at the rows of the data.

        Returns
        -------
        ndarray of shape (point_count,)
            The density, which is 0 outside the support of the rows.

        Raises
        ------
        InputError
            If `points` is invalid, or `coefficient` is None.
        """
        if self._law is None:
            raise InputError("no_density", f"A density of centers needs {LAW_REQUIREMENTS}.")
        with limit_blas_threads():
            queries = self._rows if points is None else self._prepare_points(points)
            return make_read_only(
                compute_center_density(
                    self._distribution, self._law, self.dimension, queries, points is None
                )
            )

    def _prepare_points(self, points: ArrayLike) -> FloatArray:
        space, column_count = self._distribution.space, self._rows.shape[1]
        queries = convert_to_matrix(points, "points")
        if queries.shape[1] != column_count:
            detail = f"points has {queries.shape[1]} columns, but the data has {column_count}."
            raise InputError("bad_points", detail)
        try:
            queries = convert_to_dense(space.smooth(queries))
            space.embed(queries)
        except InputError as error:
            raise InputError("bad_points", f"In points, {error}") from None
        return queries


def plan_codebook(
    data: MatrixLike,
    k: int | None = None,
    *,
    target_error: float | None = None,
    distance: BregmanDistance = "euclidean",
    alpha: float = 3.0,
    precision: ArrayLike | None = None,
    smoothing: float = 0.0,
    weights: ArrayLike | None = None,
    order: float = 1.0,
    seed: int | None = 0,
    copy: bool = True,
) -> CodebookPlan:
    """Predict the error of `k_means` with `k` centers, or the k that meets `target_error`.

    The prediction is Theorem 1 of Liu and Belkin (2016) wherever a recursive bisection confirms
    it. Elsewhere it comes from that bisection, with a wider range and a notice.

    Parameters
    ----------
    data : array_like or sparse matrix of shape (row_count, column_count)
        The rows.
    k : int, optional
        The number of centers. Exactly one of `k` and `target_error` is required.
    target_error : float, optional
        The error per unit of weight to meet, on `data` and, by cross-validation, on new rows.
    distance : str, default "euclidean"
        The Bregman divergence D.
    alpha : float, default 3.0
        The exponent of ``distance="norm_like"``.
    precision : array_like of shape (column_count, column_count), optional
        The matrix of ``distance="mahalanobis"``. By default, the inverse covariance of `data`.
    smoothing : float, default 0.0
        A constant added to every value, for divergences that need positive values.
    weights : array_like of shape (row_count,), optional
        Non-negative row weights. A row of weight 3 acts as three copies.
    order : float, default 1.0
        The exponent of D in the loss, from 0.5 to 16.
    seed : int or None, default 0
        The random seed. With None, results differ between calls.
    copy : bool, default True
        If False, the result may share memory with `data`, which must then not be modified.

    Returns
    -------
    CodebookPlan
        The codebook size, its predicted error and the density of its centers.

    Raises
    ------
    InputError
        If the data or an option is invalid, or no k is predicted to meet `target_error`.
    """
    _check_options(k, target_error)
    check_seed(seed)
    data = copy_if_shared(convert_to_rows(data), data) if copy else convert_to_rows(data)
    if not isinstance(data, np.ndarray) and math.prod(data.shape) > _MAX_DENSIFIED_ELEMENTS:
        detail = f"Planning densifies sparse rows, up to {_MAX_DENSIFIED_ELEMENTS:,} elements."
        raise InputError("memory_limit", f"{detail} Send a sample of the rows.")
    row_weights = validate_weights(weights, data.shape[0])
    with limit_blas_threads():
        space = fit_space(data, row_weights, distance, alpha, precision, smoothing)
        order = Objective(space.divergence, space.is_spherical, float(order)).order
        rows = convert_to_dense(space.smooth(data))
        distribution = build_empirical_distribution(space, rows, order, row_weights)
        bisection = RecursiveBisection(distribution, order)
        if not bisection.error:
            raise InputError("no_spread", "The rows are all equal, so one center has no error.")
        if not math.isfinite(bisection.error):
            raise InputError("magnitude", "The error overflows; rescale the data.")
        bisection.add_cuts(STRATUM_COUNT)
        dimension, law = estimate_law(
            distribution, bisection.compute_labels(STRATUM_COUNT), order, seed
        )
    predictor = ErrorPredictor(bisection, law, dimension, order, distribution.is_continuous)
    validator = CrossValidator(space, rows, row_weights, order, dimension, seed)
    k_range = None
    if target_error is not None:
        k = _find_k(predictor, validator, target_error)
        k_range = predictor.find_k_range(target_error, k)
    assert k is not None
    prediction = predictor.predict_error(k := int(k))
    if prediction.basis == "halving" and k > len(distribution.rows):
        raise TooFewRowsError(k, len(distribution.rows))
    return CodebookPlan(
        k,
        k_range,
        prediction.error,
        (prediction.low, prediction.high),
        prediction.basis,
        dimension,
        -2 * order / dimension,
        (
            *space.notices,
            *generate_law_notices(distribution, law, dimension),
            *generate_basis_notices(prediction.basis, k, distribution),
        ),
        distribution,
        law,
        rows,
        validator,
    )


def _find_k(predictor: ErrorPredictor, validator: CrossValidator, target_error: float) -> int:
    min_k = predictor.find_k(target_error)
    if min_k >= MAX_K:
        raise InputError("bad_option", "target_error is so small that k would exceed 2^53.")
    if min_k > validator.row_count:  # An extrapolation, for a codebook fitted to more rows.
        return min_k
    if (k := validator.find_k(target_error, min_k)) is not None:
        return k
    cause = (
        "A new row can have an infinite divergence from every center. Set smoothing above 0."
        if math.isinf(validator.estimate_error(min_k).mean)
        else "Send more rows, or raise target_error."
    )
    raise InputError(
        "target_unreachable",
        f"No codebook fitted to these {validator.row_count:,} rows is predicted to meet "
        f"target_error={target_error:g} on new rows. {cause}",
    )


def estimate_plan_memory(row_count: int, column_count: int) -> int:
    """Peak bytes, with the data, a density at the rows and the cross-validation."""
    sample_bytes = 8 * min(row_count, MAX_SAMPLE_ROWS) * column_count
    return 56 * row_count * column_count + 320 * row_count + 96 * 2**20 + sample_bytes


def _check_options(k: int | None, target_error: float | None) -> None:
    if (k is None) == (target_error is None):
        raise InputError("bad_option", "Give exactly one of k and target_error.")
    if k is not None and not (isinstance(k, int | np.integer) and 1 <= k <= MAX_K):
        raise InputError("bad_option", f"k must be an integer from 1 to 2^53; got {k}.")
    if target_error is not None and not 0 < target_error < math.inf:
        raise InputError("bad_option", f"target_error must be above 0; got {target_error:g}.")
