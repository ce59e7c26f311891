"""Assignment of shards to workers."""

from collections.abc import Mapping
from itertools import accumulate, islice


def assign_shards(
    shard_count: int, thread_counts: Mapping[str, int], previous_assignment: Mapping[str, list[int]]
) -> dict[str, list[int]]:
    """Return each worker's shard indices, in proportion to `thread_counts`.

    As few shards as possible move from their worker in `previous_assignment`.
    """
    total_threads = sum(thread_counts.values())
    stops = [
        shard_count * cumulative_threads // total_threads
        for cumulative_threads in accumulate(thread_counts.values())
    ]
    quotas = dict(
        zip(
            thread_counts,
            (stop - start for start, stop in zip([0, *stops], stops, strict=False)),
            strict=True,
        )
    )
    retained_shards = {
        worker: previous_assignment.get(worker, [])[:quota] for worker, quota in quotas.items()
    }
    unassigned_shards = iter(sorted(set(range(shard_count)).difference(*retained_shards.values())))
    return {
        worker: sorted(
            [*shard_indices, *islice(unassigned_shards, quotas[worker] - len(shard_indices))]
        )
        for worker, shard_indices in retained_shards.items()
    }
