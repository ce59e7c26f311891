"""Only the names of Bregman distances have a divergence."""

import pytest

from bregma.distances.divergences import SQUARED_EUCLIDEAN, get_divergence
from bregma.errors import InputError


@pytest.mark.parametrize("name", ["euclidian", "KL", "", "manhattan", "tanimoto", "precomputed"])
def test_get_divergence_rejects_other_names(name):
    with pytest.raises(InputError, match=f"got '{name}'") as raised:
        get_divergence(name)
    assert raised.value.code == "bad_distance"


@pytest.mark.parametrize("name", ["euclidean", "squared_euclidean", "mahalanobis", "cosine"])
def test_euclidean_distances_share_one_divergence(name):
    assert get_divergence(name) == SQUARED_EUCLIDEAN
