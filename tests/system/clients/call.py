"""Calls the service through the package that openapi-python-client generates."""

import json
import sys

from bregma_client import Client
from bregma_client.api.clustering import cluster
from bregma_client.api.jobs import create_job, get_job, get_job_result
from bregma_client.models import ClusterRequest, ClusterRequestMethod

client = Client(sys.argv[1], raise_on_unexpected_status=True)
rows = [[1e9 + 0.25], [1e9 + 0.5], [1e9 + 8], [1e9 + 9]]

means = cluster.sync(client=client, body=ClusterRequest(data=rows, k=2))
merging = ClusterRequest(data=rows, k=2, method=ClusterRequestMethod.AGGLOMERATIVE)
tree = cluster.sync(client=client, body=merging).tree
job = create_job.sync(client=client, body=ClusterRequest(data=rows, k=2))
status = get_job.sync(job.id, client=client, wait=60).status
error = cluster.sync(client=client, body=ClusterRequest(data=rows, k=9))
seen = {
    "centers": means.centers,
    "first_merge": tree.linkage[0],
    "job": status,
    "labels": get_job_result.sync(job.id, client=client).labels,
    "error": error.status,
}
print(json.dumps(seen))
