"""What every registered method guarantees, for each input format and distance that it declares."""

import pickle
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.metrics import adjusted_rand_score

import bregma
from bregma.api import plan_operation
from bregma.inputs.python_objects import build_request
from bregma.options.methods import METHODS
from bregma.options.operations import ClusterOptions
from bregma.options.option_values import ALL_DISTANCES, BREGMAN_DISTANCES

CONVERTERS = {
    "array": np.asarray,
    "sparse": sparse.csr_array,
    "table": lambda rows: pd.DataFrame(rows).add_prefix("x"),
    "fingerprints": lambda rows: bregma.Fingerprints(np.packbits(encode_thresholds(rows), axis=1)),
    "distances": lambda rows: bregma.Condensed(pdist(rows)),
}


def encode_thresholds(rows):
    return (rows[:, :, None] > np.linspace(1, 10, 64)).reshape(len(rows), -1)


def generate_groups(row_count=100, distance=None):
    """Return two groups of positive rows that differ in position and in direction."""
    classes = (np.arange(row_count) % 5 < 2).astype(int)
    centers = np.array([[8.0, 2, 5], [2, 8, 4]])
    rows = centers[classes] + np.random.default_rng(0).normal(0, 0.15, (row_count, 3))
    return rows[:, :2] if distance == "haversine" else rows, classes


def list_cases():
    for name, method in METHODS.items():
        spec = method.spec
        for distance in spec.distances:
            yield name, "array", distance
        for input_format in ("sparse", "table", *spec.input_formats):
            if input_format in CONVERTERS:
                yield name, input_format, None


def build_options(method, distance):
    # Whitening by the data's own covariance would shrink the gap between the groups.
    precision = {"precision": np.eye(3)} if distance == "mahalanobis" else {}
    return {"method": method, "distance": distance, **METHODS[method].spec.example, **precision}


for_each_case = pytest.mark.parametrize(("method", "input_format", "distance"), list(list_cases()))
for_each_method = pytest.mark.parametrize("method", METHODS)


@for_each_case
def test_groups_are_found_in_any_row_and_column_order(method, input_format, distance):
    rows, classes = generate_groups(distance=distance)
    order = np.random.default_rng(1).permutation(len(rows))
    for variant, expected in ((rows, classes), (rows[order, ::-1], classes[order])):
        result = bregma.cluster(
            CONVERTERS[input_format](variant), **build_options(method, distance)
        )
        is_clustered = result.labels >= 0
        assert is_clustered.mean() > 0.8
        assert adjusted_rand_score(expected[is_clustered], result.labels[is_clustered]) == 1
        assert result.sizes.tolist() == np.bincount(result.labels[is_clustered]).tolist()
        assert result.sizes[0] > result.sizes[1]


@for_each_case
def test_result_is_deterministic_for_any_thread_count(method, input_format, distance):
    data = CONVERTERS[input_format](generate_groups(1500, distance)[0])
    documents = []
    for thread_count in (1, 3):
        with bregma.limit_threads(thread_count):
            documents.append(bregma.cluster(data, **build_options(method, distance)).to_dict())
    assert documents[0] == documents[1]


@for_each_case
def test_result_survives_pickling_and_model_survives_storage(
    method, input_format, distance, tmp_path
):
    data = CONVERTERS[input_format](generate_groups(distance=distance)[0])
    result = bregma.cluster(data, **build_options(method, distance))
    restored = pickle.loads(pickle.dumps(result))
    assert restored.to_dict() == result.to_dict()
    has_row_model = METHODS[method].spec.has_row_model and input_format == "array"
    if has_row_model or result.distance in BREGMAN_DISTANCES:
        restored.model.save(tmp_path / "model.json")
        model = bregma.Model.load(tmp_path / "model.json")
        assert model.to_dict() == result.model.to_dict()
        np.testing.assert_array_equal(model.assign(data).labels, result.labels)


for_each_selecting_method = pytest.mark.parametrize(
    "method", [name for name, options in METHODS.items() if "k_max" in options.model_fields]
)


@for_each_selecting_method
@pytest.mark.parametrize(
    ("rows", "expected_sizes"),
    [
        ([1, 2, 3, 1001, 1002, 1003, 1003], [4, 3]),
        ([*range(20), *range(1000, 1020)], [20, 20]),
        ([5] * 6, [6]),
        ([[5, 1]] * 50, [50]),
        ([5], [1]),
    ],
)
def test_selected_k_is_the_number_of_distant_groups(method, rows, expected_sizes):
    document = bregma.cluster(rows, method=method).to_dict()
    assert document["sizes"] == expected_sizes
    assert (document["cluster_tendency"]["level"] == "none") == (len(expected_sizes) == 1)


@for_each_selecting_method
def test_k_min_gives_segments_of_noise(method):
    rows = np.random.default_rng(0).normal(size=(300, 3))
    assert bregma.cluster(rows, method=method).to_dict()["k"] == 1
    document = bregma.cluster(rows, method=method, k_min=2).to_dict()
    assert document["k"] >= 2
    assert document["cluster_tendency"]["level"] == "none"


@pytest.mark.parametrize(
    ("method", "input_format", "distance"), [case for case in list_cases() if not case[2]]
)
def test_separated_groups_are_stable(method, input_format, distance):
    data = CONVERTERS[input_format](generate_groups(distance=distance)[0])
    result = bregma.cluster(data, include=["stability"], **build_options(method, distance))
    assert len(result.to_dict()["stability"]) == 2
    assert min(result.to_dict()["stability"]) > 0.8


@contextmanager
def trace_allocations():
    tracemalloc.start()
    try:
        yield
    finally:
        tracemalloc.stop()


@for_each_case
def test_memory_estimate_covers_the_peak(method, input_format, distance):
    options = build_options(method, distance)
    data = CONVERTERS[input_format](generate_groups(1500, distance)[0])
    plan = plan_operation("cluster", build_request(ClusterOptions, data, options, copy=False))
    plan.run()  # Loads the kernels, which are not part of a job's memory.
    with trace_allocations():
        plan.run()
        assert tracemalloc.get_traced_memory()[1] <= plan.memory


@for_each_case
def test_invalid_weights_are_rejected(method, input_format, distance):
    data = CONVERTERS[input_format](generate_groups(distance=distance)[0])
    for weights in ([1, 2], [-1] * 100):
        with pytest.raises(bregma.InputError, match="weight"):
            bregma.cluster(data, weights=weights, **build_options(method, distance))


@for_each_method
def test_invalid_values_are_rejected_with_their_location(method):
    rows, _ = generate_groups()
    rows[7, 1] = np.inf
    for distance in METHODS[method].spec.distances:
        with pytest.raises(bregma.InputError) as raised:
            bregma.cluster(rows, **build_options(method, distance))
        assert (raised.value.code, raised.value.row, raised.value.column) == ("not_finite", 7, 1)
    with pytest.raises(bregma.InputError):
        bregma.cluster(np.empty((0, 3)), **build_options(method, None))


@for_each_method
def test_undeclared_distances_and_inputs_are_rejected(method):
    rows, spec = generate_groups()[0], METHODS[method].spec
    requests = [(rows, name, "bad_pairing") for name in ALL_DISTANCES if name not in spec.distances]
    requests += [(rows, "euclidian", "bad_option")]
    if "distances" not in spec.input_formats:
        requests += [(CONVERTERS["distances"](rows), None, "bad_pairing")]
    for data, distance, code in requests:
        with pytest.raises(bregma.InputError) as raised:
            bregma.cluster(data, **build_options(method, distance))
        assert raised.value.code == code


@for_each_method
def test_result_does_not_change_with_the_input_array(method):
    rows, _ = generate_groups()
    result = bregma.cluster(rows, **build_options(method, None))
    expected = bregma.cluster(rows.copy(), **build_options(method, None))
    rows[:] = 0
    assert result.report() == expected.report()
    assert result.model.to_dict() == expected.model.to_dict()
