"""The notices for rows, or a k, that violate the theorems' assumptions."""

from collections.abc import Iterator

from bregma.errors import Notice
from bregma.quantization.asymptotic_coefficient import MAX_DIMENSION, MIN_ROWS, AsymptoticLaw
from bregma.quantization.empirical_distribution import EmpiricalDistribution
from bregma.quantization.error_prediction import ROWS_PER_CENTER, Basis

LAW_REQUIREMENTS = f"{MIN_ROWS} distinct rows or more, in at most {MAX_DIMENSION} dimensions"


def generate_law_notices(
    distribution: EmpiricalDistribution, law: AsymptoticLaw | None, dimension: int
) -> Iterator[Notice]:
    if law is None:
        yield Notice("no_coefficient", f"Estimating the coefficient needs {LAW_REQUIREMENTS}.")
        return
    column_count = distribution.smoothed_rows.shape[1]
    if dimension < column_count - distribution.space.is_spherical:
        yield Notice(
            "lower_dimension",
            f"The rows lie on a set of dimension {dimension} within their {column_count} columns, "
            "and the rate and the coefficient are those of that set.",
        )
    if not distribution.is_continuous:
        yield Notice(
            "repeated_rows",
            f"{distribution.duplicate_fraction:.0%} of the rows repeat others. The coefficient "
            "assumes a density, so it describes only cells that hold many distinct rows.",
        )
    if law.has_heavy_tails:
        yield Notice(
            "heavy_tails",
            f"The ten most isolated rows make up {law.tail_fraction:.0%} of the coefficient's "
            "integral. It may change much with more rows, or be infinite for their distribution.",
        )


def generate_basis_notices(
    basis: Basis, k: int, distribution: EmpiricalDistribution
) -> Iterator[Notice]:
    if k * ROWS_PER_CENTER > len(distribution.rows):
        explanation = (
            "predicted_error is for the distribution that they sample. Clustering these rows will "
            "report less, down to the low end of error_range, and its centers will do worse on "
            "new rows."
            if basis == "extrapolation"
            else "predicted_error is for these rows, and new_rows_error for new ones."
        )
        yield Notice(
            "few_rows_per_center",
            f"{len(distribution.rows):,} distinct rows are under {ROWS_PER_CENTER} per center. "
            f"{explanation}",
        )
    if basis == "halving":
        yield Notice(
            "outside_theory",
            "The limit theorem needs many centers along each dimension and an even density across "
            f"each cell, and could not be confirmed at k = {k:,}. "
            "predicted_error is a rough estimate from bisecting the rows; rely on error_range.",
        )
