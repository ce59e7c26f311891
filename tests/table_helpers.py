"""Tables whose rows form three known groups, and requests that cluster them."""

import csv
import io

import numpy as np

from response_helpers import group_row_indices, parse_result, post_body

ROW_COUNT = 60
_RNG = np.random.default_rng(7)
GROUPS = _RNG.permutation(ROW_COUNT) % 3


def generate_column(group_means, deviation=0.2, seed=0):
    """Return one normally distributed value per row, around the mean of its group."""
    return np.random.default_rng(seed).normal(np.take(group_means, GROUPS), deviation).round(5)


MEASUREMENTS = {"acidity": generate_column([2, 6, 4]), "sugar": generate_column([2, 3, 7], seed=1)}


def format_csv(columns):
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows([columns, *zip(*columns.values(), strict=True)])
    return file.getvalue()


def cluster_columns(client, table, **options):
    """Cluster a mapping from names to cells as CSV, with k=3 and a model by default."""
    return parse_result(
        post_body(client, format_csv(table), **{"k": 3, "include": "model"} | options)
    )


def has_expected_groups(result):
    return group_row_indices(result["labels"]) == group_row_indices(GROUPS)
