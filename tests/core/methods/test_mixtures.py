"""Mixtures agree with EM written from its definition, and with scikit-learn."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn import mixture
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

import bregma
import oracles
from bregma.api import plan_operation
from bregma.estimators import GaussianMixture
from bregma.inputs.python_objects import build_request
from bregma.methods.mixture.fit import fit_gaussian_mixture
from bregma.options.operations import ClusterOptions

COVARIANCES = ("full", "tied", "diagonal", "spherical")
for_each_covariance = pytest.mark.parametrize("covariance", COVARIANCES)


def fit_mixture(data, **options):
    return bregma.cluster(data, **{"method": "mixture", "scale": "none"} | options)


def generate_components(row_count, column_count, k, separation, seed=0):
    rng = np.random.default_rng(seed)
    classes = np.arange(row_count) % k
    noise = rng.normal(size=(row_count, column_count))
    noise *= rng.uniform(0.5, 1.5, (k, column_count))[classes]
    noise[:, 0] += noise[:, -1] * rng.normal(size=k)[classes] * (column_count > 1)
    return separation * rng.normal(size=(k, column_count))[classes] + noise, classes


def run_gaussian_em(rows, weights, labels, covariance, iteration_count):
    """Return the means, the covariance matrices, the probabilities and the log-likelihood."""
    probabilities, identity = np.eye(labels.max() + 1)[labels], np.eye(rows.shape[1])
    for _ in range(iteration_count + 1):
        masses = (probabilities * weights[:, None]).T
        proportions = masses.sum(axis=1) / weights.sum()
        means = np.array([np.average(rows, 0, mass) for mass in masses])
        matrices = np.array([np.atleast_2d(np.cov(rows.T, aweights=m, ddof=0)) for m in masses])
        if covariance == "tied":
            matrices[:] = np.average(matrices, 0, proportions)
        elif covariance == "diagonal":
            matrices *= identity
        elif covariance == "spherical":
            matrices = np.array([np.diag(matrix).mean() * identity for matrix in matrices])
        joint = np.log(proportions) + np.column_stack(
            [multivariate_normal(*pair).logpdf(rows) for pair in zip(means, matrices, strict=True)]
        )
        log_densities = logsumexp(joint, axis=1)
        probabilities = np.exp(joint - log_densities[:, None])
    return means, matrices, probabilities, np.average(log_densities, weights=weights)


@for_each_covariance
@pytest.mark.parametrize(("column_count", "separation"), [(1, 2), (3, 1), (8, 6), (19, 0.7)])
def test_gaussian_em_matches_the_definition(covariance, column_count, separation):
    rows, classes = generate_components(701, column_count, 4, separation)
    weights = np.random.default_rng(1).uniform(0.2, 3, len(rows))
    fit = fit_gaussian_mixture(
        rows,
        4,
        weights=weights,
        covariance=covariance,
        initial_labels=classes,
        max_iterations=2,
        tolerance=0,
    )
    means, _, probabilities, log_likelihood = run_gaussian_em(rows, weights, classes, covariance, 2)
    order = [np.abs(means - center).sum(axis=1).argmin() for center in fit.mixture.centers]
    np.testing.assert_allclose(fit.mixture.centers, means[order], atol=1e-6)
    np.testing.assert_array_equal(fit.labels, probabilities[:, order].argmax(axis=1))
    assert fit.log_likelihood == pytest.approx(log_likelihood, abs=1e-7)


@for_each_covariance
def test_estimator_agrees_with_scikit_learn(covariance):
    rows, _ = generate_components(600, 3, 3, 3, seed=2)
    parameters = {"covariance_type": covariance.removesuffix("onal"), "random_state": 0}
    actual = GaussianMixture(3, tol=1e-12, **parameters).fit(rows)
    expected = mixture.GaussianMixture(
        3, tol=1e-12, reg_covar=0, max_iter=1000, means_init=actual.means_, **parameters
    ).fit(rows)
    for name in ("weights_", "means_", "covariances_", "lower_bound_"):
        assert np.shape(getattr(actual, name)) == np.shape(getattr(expected, name))
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-4)
    for name in ("predict", "predict_proba", "score_samples", "score", "bic", "aic"):
        np.testing.assert_allclose(
            getattr(actual, name)(rows), getattr(expected, name)(rows), atol=1e-3
        )


@for_each_covariance
def test_likelihood_on_iris_is_at_least_that_of_scikit_learn(covariance):
    rows = load_iris().data
    peer = mixture.GaussianMixture(
        3, covariance_type=covariance.removesuffix("onal"), random_state=0
    )
    result = fit_mixture(rows, k=3, covariance=covariance)
    assert result.metrics["log_likelihood"] >= peer.fit(rows).score(rows)


@pytest.mark.parametrize(
    "distance", ["squared_euclidean", "mahalanobis", "cosine", "kl", "itakura_saito", "norm_like"]
)
def test_bregman_mixture_is_a_fixed_point_of_its_definition(distance):
    rows = np.exp(generate_components(300, 4, 3, 1.5)[0] / 4)
    weights = np.random.default_rng(1).uniform(0.2, 3, len(rows))
    parameters = {"precision": np.diag([1.0, 2, 3, 4])} if distance == "mahalanobis" else {}
    options = {"weights": weights, "tolerance": 1e-13, "include": ["probabilities"], **parameters}
    result = fit_mixture(rows, k=3, distance=distance, effort="fast", **options)
    is_cosine = distance == "cosine"
    divergences = oracles.compute_divergences(rows, result.centers, distance, **parameters)
    divergences *= 1 + is_cosine  # The squared chord between unit rows.
    masses, dimension_count = result.probabilities * weights[:, None], 4 - is_cosine
    variance = (masses * divergences).sum() / weights.sum() / dimension_count
    joint = np.log(masses.sum(axis=0) / weights.sum()) - divergences / (2 * variance)
    joint -= dimension_count / 2 * np.log(2 * np.pi * variance)
    log_densities = logsumexp(joint, axis=1)
    np.testing.assert_allclose(
        result.probabilities, np.exp(joint - log_densities[:, None]), atol=1e-5
    )
    assert result.metrics["log_likelihood"] == pytest.approx(np.average(log_densities, 0, weights))
    points = rows / np.linalg.norm(rows, axis=1, keepdims=True) if is_cosine else rows
    sums = masses.T @ points
    divisors = np.linalg.norm(sums, axis=1) if is_cosine else masses.sum(axis=0)
    np.testing.assert_allclose(result.centers, sums / divisors[:, None], atol=1e-5)
    assert 0.5 < result.probabilities.max(axis=1).mean() < 0.999


@pytest.mark.parametrize("options", [{"covariance": "full"}, {"distance": "kl"}])
def test_likelihood_never_decreases(options):
    rows = np.exp(generate_components(200, 3, 4, 1)[0] / 3)
    values = [
        fit_mixture(rows, k=4, effort="fast", max_iterations=count, tolerance=0, **options).metrics[
            "log_likelihood"
        ]
        for count in range(1, 8)
    ]
    assert (np.diff(values) > 0).all()


def test_weights_act_as_copies():
    rows, _ = generate_components(150, 2, 2, 3)
    weights = np.arange(150) % 4
    weighted = fit_mixture(rows, k=2, weights=weights, tolerance=1e-12)
    repeated = fit_mixture(rows.repeat(weights, axis=0), k=2, tolerance=1e-12)
    assert weighted.metrics["bic"] == pytest.approx(repeated.metrics["bic"])
    assert adjusted_rand_score(weighted.labels.repeat(weights), repeated.labels) == 1
    np.testing.assert_array_equal(weighted.model.assign(rows).labels, weighted.labels)


@pytest.mark.parametrize("factor", [1e7, 1, 1e-7])
def test_singular_clusters_are_fitted_in_any_unit(factor):
    rows = np.r_[np.full((10, 2), 90), np.arange(10)[:, None] * [1, 3]] * factor
    result = fit_mixture(rows, k=2, covariance="full", include=["covariances"])
    assert result.labels.tolist() == [0] * 10 + [1] * 10
    assert (np.linalg.eigvalsh(result.covariances) > 0).all()
    expected = fit_mixture(rows / factor, k=2).metrics["log_likelihood"] - 2 * np.log(factor)
    assert result.metrics["log_likelihood"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("covariance", "parameter_count", "log_likelihood"),
    list(zip(COVARIANCES, (29, 19, 17, 11), (-6.125, -6.179, -6.246, -6.282), strict=True)),
)
def test_bic_counts_the_free_parameters(covariance, parameter_count, log_likelihood):
    rows = np.random.default_rng(0).normal(size=(60, 4)) + np.repeat([[0], [20]], 30, 0)
    metrics = fit_mixture(rows, k=2, covariance=covariance).metrics
    assert metrics["log_likelihood"] == pytest.approx(log_likelihood, abs=1e-3)
    expected = parameter_count * np.log(60) - 120 * metrics["log_likelihood"]
    assert metrics["bic"] == pytest.approx(expected)


@pytest.mark.parametrize("k", [1, 4])
@pytest.mark.parametrize("is_rounded", [False, True])
def test_bic_selects_the_true_k(k, is_rounded):
    rows = generate_components(800, 2, k, 10, seed=3)[0]
    result = fit_mixture(rows.round() if is_rounded else rows)
    best = max(result.k_scores, key=lambda score: np.nan_to_num(score["score"], nan=-np.inf))
    assert result.k == best["k"] == k
    assert best["score"] == -result.metrics["bic"]
    assert result.cluster_tendency["level"] == ("none" if k == 1 else "strong")
    assert fit_mixture(rows, k_min=5, k_max=6).k in (5, 6)


def test_selection_finds_a_k_between_its_geometric_steps():
    centers = 30 * np.c_[np.arange(17) // 4, np.arange(17) % 4]
    rows = centers.repeat(50, axis=0) + np.random.default_rng(0).normal(size=(850, 2))
    result = fit_mixture(rows, k_max=200, covariance="spherical")
    assert result.k == 17
    assert len(result.k_scores) < 20


@for_each_covariance
def test_offsets_constant_columns_and_outliers_keep_the_clusters(covariance):
    rows, classes = generate_components(200, 2, 2, 20)
    rows = np.c_[np.r_[rows + 1.7e12, [[1e30, 0]]], np.full(201, 7)]
    result = fit_mixture(rows, k=3, covariance=covariance)
    assert adjusted_rand_score([*classes, 2], result.labels) == 1


def test_degenerate_inputs_give_finite_results_and_matching_models():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        shape = rng.integers(1, 25), rng.integers(1, 11)
        rows = rng.integers(0, 3, shape) * 10.0 ** rng.integers(-30, 30, shape[1])
        options = {"covariance": COVARIANCES[seed % 4]} if seed % 3 else {"distance": "kl"}
        k = min(len(np.unique(rows, axis=0)), seed % 5) or None
        result = fit_mixture(rows, k=k, include=["probabilities", "exemplars"], **options)
        assert np.isfinite([result.metrics["bic"], *result.centers.flat]).all()
        np.testing.assert_allclose(result.probabilities.sum(axis=1), 1)
        model = bregma.Model.from_dict(result.model.to_dict())
        np.testing.assert_array_equal(model.assign(rows).labels, result.labels)


def test_a_component_may_have_no_rows():
    rows = np.random.default_rng(0).standard_t(3, (3000, 2)) + 100
    options = {"distance": "cosine", "scale": "row_sum", "include": ["exemplars", "silhouette"]}
    result = fit_mixture(rows, k=4, **options)
    assert result.sizes[3] == 0
    np.testing.assert_array_equal(result.centers[3], rows[result.exemplars[3]])
    assert "degenerate_component" in [warning["code"] for warning in result.warnings]
    assert result.report()


@pytest.mark.parametrize("distance", ["euclidean", "cosine", "kl"])
def test_sparse_rows_give_the_result_of_dense_rows(distance):
    rng = np.random.default_rng(0)
    rows = rng.poisson(np.repeat(rng.random((3, 120)) < 0.05, 50, axis=0) * 5.0).astype(float)
    options = {
        "k": 3,
        "distance": distance,
        "covariance": "diagonal" if distance == "euclidean" else None,
    }
    dense, result = fit_mixture(rows, **options), fit_mixture(sparse.csr_array(rows), **options)
    assert adjusted_rand_score(np.arange(150) // 50, result.labels) == 1
    np.testing.assert_allclose(result.centers, dense.centers)


def test_a_row_outside_every_component_goes_to_the_nearest_center():
    rows = [[9, 1, 0], [8, 2, 0], [9, 2, 0], [1, 9, 0], [2, 8, 0]]
    assert fit_mixture(rows, k=2, distance="kl").model.assign([[1, 9, 1]]).labels.tolist() == [1]


def test_covariances_are_in_the_units_of_the_input():
    rows = generate_components(200, 3, 1, 0)[0] * [1, 100, 0.01]
    result = fit_mixture(rows, k=1, scale="standard", include=["covariances"])
    np.testing.assert_allclose(result.covariances[0], np.cov(rows.T, ddof=0))


@pytest.mark.parametrize("options", [{"covariance": "full"}, {"distance": "kl"}, {"trim": 0.1}])
def test_memory_is_linear_and_within_the_estimate(options):
    peaks = []
    for row_count in (3000, 30_000):
        rows = np.exp(generate_components(row_count, 12, 6, 4)[0] / 8)
        arguments = {"method": "kmeans" if "trim" in options else "mixture", "k": 6, **options}
        plan = plan_operation("cluster", build_request(ClusterOptions, rows, arguments, copy=False))
        plan.run()
        tracemalloc.start()
        plan.run()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert peaks[-1] <= plan.memory
    assert peaks[1] < 11 * peaks[0]


@pytest.mark.parametrize(
    "options", [{"method": "mixture"}, {"method": "mixture", "k": 3}, {"k": 3, "trim": 0.1}]
)
def test_progress_is_reported_and_can_cancel(options):
    rows, fractions = generate_components(300, 2, 3, 2)[0], []
    with bregma.watch_progress(fractions.append):
        bregma.cluster(rows, **options)
    assert len(fractions) > 5
    assert 0 <= min(fractions) <= max(fractions) <= 1

    def cancel_fit(fraction):
        raise InterruptedError

    with bregma.watch_progress(cancel_fit), pytest.raises(InterruptedError):
        bregma.cluster(rows, **options)
