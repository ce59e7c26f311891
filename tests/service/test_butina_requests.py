"""`method=butina` through the server."""

REQUEST = {
    "data": [-10, -9, -8, 0, 8, 9, 10, 17, 26, 90, 100, 109, 110],
    "method": "butina",
    "radius": 10,
    "scale": "none",
}


def test_clusters_are_numbered_by_size_and_the_model_reproduces_them(client):
    result = client.post("/cluster", json=REQUEST | {"include": ["model"]}).json()
    assert result["labels"] == [0, 0, 0, 0, 0, 0, 0, 2, 2, 1, 1, 1, 1]
    assert (result["sizes"], result["medoids"]) == ([7, 4, 2], [3, 10, 7])
    response = client.post("/assign", json={"data": REQUEST["data"], "model": result["model"]})
    assert response.json()["labels"] == result["labels"]


def test_k_is_rejected(client):
    response = client.post("/cluster", json=REQUEST | {"k": 2})
    assert response.status_code == 422
    assert "kmeans" in response.json()["detail"]
