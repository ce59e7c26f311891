"""The baseline for end-to-end requests: scikit-learn behind an unoptimized FastAPI service."""

import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from fastapi import FastAPI
from pydantic import BaseModel
from sklearn.cluster import KMeans

app = FastAPI()


class ClusterRequest(BaseModel):
    data: list[list[float]]
    k: int


class ClusterResponse(BaseModel):
    labels: list[int]
    centers: list[list[float]]
    distortion: float


@app.post("/cluster")
def cluster_rows(request: ClusterRequest) -> ClusterResponse:
    model = KMeans(request.k, random_state=0).fit(np.array(request.data))
    return ClusterResponse(
        labels=model.labels_.tolist(),
        centers=model.cluster_centers_.tolist(),
        distortion=model.inertia_,
    )


@contextmanager
def run_server(process_count: int = 1) -> Iterator[int]:
    """Serve on loopback and yield the port. Connections queue until the server has started."""
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        command = [sys.executable, "-m", "uvicorn", f"{__name__}:app", "--log-level=warning"]
        command += [f"--fd={listener.fileno()}", f"--workers={process_count}"]
        repository_root = Path(__file__).parent.parent
        process = subprocess.Popen(command, cwd=repository_root, pass_fds=[listener.fileno()])
        try:
            yield listener.getsockname()[1]
        finally:
            process.terminate()
            process.wait()
