import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist
from sklearn.metrics import silhouette_score

from lightning_neurogram import group_clusters, group_distances, silhouettes
from lightning_neurogram.analysis.order import order_of
from lightning_neurogram.views.arrangement import Arrangement
from tests.capture.test_profiles import profile_of


def layer_of(points):
    return profile_of(points, np.arange(len(points)), len(points) + 1)


def test_distances_and_silhouettes_agree_with_scipy():
    points = np.random.default_rng(0).normal(size=(20, 5))
    layer = layer_of(points)
    np.testing.assert_allclose(group_distances(layer)[:20, :20], cdist(points, points), atol=1e-5)
    assert np.isnan(group_distances(layer)[20]).all()
    for percentile, score in silhouettes(layer).items():
        clusters = hierarchy.fcluster(
            hierarchy.complete(pdist(points)), np.percentile(pdist(points), percentile), "distance"
        )
        assert score == pytest.approx(silhouette_score(points, clusters), abs=1e-5)


def test_clusters_by_name():
    clusters = group_clusters(layer_of([[0, 0], [9, 9], [0, 1], [9, 8]]))
    assert sorted(map(sorted, clusters)) == [["0", "2"], ["1", "3"]]


@given(groups=st.integers(1, 150), most=st.integers(4, 40))
def test_pages_hold_every_group_once_and_in_order(groups, most):
    layer = layer_of(np.random.default_rng(groups).normal(size=(groups, 3)))
    pages = [[slot.groups[0] for slot in page] for page in Arrangement.of(layer, None, most).pages]
    assert np.concatenate(pages).tolist() == order_of(layer)[: groups + (groups < most)].tolist()
    assert sorted(order_of(layer)) == list(range(groups + 1))
    assert all(0 < len(page) <= most for page in pages)
