"""The memory estimate of a report bounds the peak memory of rendering it."""

import tracemalloc

import numpy as np
import orjson
import pytest
from scipy import sparse

from bregma.api import plan_operation
from bregma.limits import Limits
from bregma_service.schemas.messages import Task
from bregma_service.worker.request_parser import read_request


def generate_wide_sparse_fields(rng):
    rows = sparse.random_array((400, 100_000), density=0.001, format="csr", rng=rng)
    arrays = {"indptr": rows.indptr, "indices": rows.indices, "values": rows.data}
    return {"sparse": arrays | {"n_columns": 100_000}, "k": 20, "effort": "fast"}


JOBS = {
    "long": lambda rng: {"data": rng.random(1_000_000), "k": 2, "effort": "fast"},
    "wide": lambda rng: {"data": rng.random((200, 20_000)), "k": 3, "effort": "fast"},
    "sparse": generate_wide_sparse_fields,
    "distances": lambda rng: {"distances": rng.random(499_500), "method": "agglomerative"},
}


@pytest.mark.parametrize("job", JOBS)
def test_estimate_covers_report(job):
    fields = JOBS[job](np.random.default_rng(0))
    task = Task("cluster", orjson.dumps(fields, option=orjson.OPT_SERIALIZE_NUMPY))
    without_report, with_report = (
        plan_operation("cluster", read_request(task, Limits(), include_report))
        for include_report in (False, True)
    )
    outcome = with_report.run()
    tracemalloc.start()
    outcome.report()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak <= with_report.memory - without_report.memory <= 4 * peak
