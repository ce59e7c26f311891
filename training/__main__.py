"""Train the networks of `method=auto`, and write their weights into the package."""

import numpy as np

from bregma.methods.auto.network import Network, compute_logits, get_weights_path
from bregma.runtime.threads import limit_blas_threads, limit_threads
from training.train import (
    Dataset,
    build_dataset,
    build_initial_network,
    collect_pair_round,
    collect_rankings,
    fit_pair_network,
    fit_ranking_network,
)

DATASET_COUNT = 5000
VALIDATION_COUNT = 300


def save_network(name: str, network: Network) -> None:
    arrays = {field: values.astype(np.float32) for field, values in network._asdict().items()}
    np.savez(get_weights_path(name), **arrays)


def train_pair_network(datasets: list[Dataset]) -> Network:
    """Train in rounds, each on the pairs that the previous round's classifier tests."""
    network, examples = build_initial_network(), []
    rounds = (datasets[:400], 1500), (datasets[::3], 4000), (datasets, 15_000)
    for seed, (subset, step_count) in enumerate(rounds):
        examples.append(collect_pair_round(subset, network, seed))
        network = fit_pair_network(np.vstack(examples[-2:]), step_count)
    return network


def rank_datasets(datasets: list[Dataset], network: Network) -> np.ndarray:
    """Collect the rankings with k unknown, and for half of `datasets` with the true k."""
    rankings = [collect_rankings(dataset, network, 1, 100) for dataset in datasets]
    for dataset in datasets[::2]:
        if (k := int(dataset.labels.max()) + 1) > 1:
            rankings.append(collect_rankings(dataset, network, k, k))
    return np.array(rankings)


def main() -> None:
    datasets = [build_dataset(seed) for seed in range(DATASET_COUNT)]
    validation_sets, training_sets = datasets[:VALIDATION_COUNT], datasets[VALIDATION_COUNT:]
    pair_network = train_pair_network(training_sets)
    ranking_network = fit_ranking_network(rank_datasets(training_sets, pair_network))
    save_network("pair", pair_network)
    save_network("ranking", ranking_network)
    rankings = rank_datasets(validation_sets, pair_network)
    scores, logits = rankings[:, :, 0], compute_logits(ranking_network, rankings[:, :, 1:])
    chosen = scores[np.arange(len(scores)), np.where(scores < 0, -np.inf, logits).argmax(axis=1)]
    print(f"Validation score {chosen.mean():.3f}; best candidate {scores.max(axis=1).mean():.3f}")


if __name__ == "__main__":
    with limit_threads(1), limit_blas_threads():
        main()
