"""HDBSCAN from its definition, on a full distance matrix and without a spanning tree."""

from bisect import bisect_left
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse.csgraph import connected_components


def compute_reachability_matrix(distances, weights, min_samples):
    """Return the mutual reachability distances, with the core distances on the diagonal."""
    order = np.argsort(distances, axis=1)
    is_enough = np.cumsum(weights[order], axis=1) >= min_samples
    core_distances = np.where(is_enough, np.sort(distances, axis=1), np.inf).min(axis=1)
    return np.maximum(distances, np.maximum.outer(core_distances, core_distances))


@dataclass
class Node:
    rows: np.ndarray
    stability: float = 0.0
    end_distance: float = 0.0
    children: list[Node] = field(default_factory=list)
    fallen_rows: list[int] = field(default_factory=list)


def build_node(reachability, weights, min_size, rows, birth_distance, exit_distances):
    """Lower the distance level by level, until the component `rows` splits or vanishes."""
    node = Node(rows)
    while len(rows):
        block = reachability[np.ix_(rows, rows)]
        level = find_disconnecting_level(block)
        labels = connected_components(block < level)[1]
        components = [rows[(labels == label) & (np.diag(block) < level)] for label in set(labels)]
        heavy = [component for component in components if weights[component].sum() >= min_size]
        remaining_rows = heavy[0] if len(heavy) == 1 else rows[:0]
        leaving_weight = weights[np.setdiff1d(rows, remaining_rows)].sum()
        node.stability += leaving_weight * ((1 / level if level else np.inf) - 1 / birth_distance)
        fallen_rows = np.setdiff1d(rows, np.concatenate([rows[:0], *heavy]))
        node.fallen_rows += fallen_rows.tolist()
        exit_distances[fallen_rows] = node.end_distance = level
        if len(heavy) > 1:
            node.children = [
                build_node(reachability, weights, min_size, component, level, exit_distances)
                for component in heavy
            ]
        rows = remaining_rows
    return node


def find_disconnecting_level(block):
    """Return the smallest distance at which all rows are present and connected, by bisection."""
    levels = np.unique(block[block >= np.diag(block).max()])
    return levels[
        bisect_left(levels, True, key=lambda level: connected_components(block <= level)[0] == 1)
    ]


def select_nodes(node):
    """Return the total stability and the selected nodes at or below `node`."""
    selections = [select_nodes(child) for child in node.children]
    total = sum(stability for stability, _ in selections)
    if node.stability >= total:
        return node.stability, [node]
    return total, [selected for _, nodes in selections for selected in nodes]


def fit_by_definition(distances, weights, min_cluster_size, min_samples):
    """Return the labels, probabilities and GLOSH scores. The last two need positive distances."""
    row_count = len(distances)
    reachability = compute_reachability_matrix(distances, weights, min_samples)
    exit_distances, probabilities, outlier_scores = np.zeros((3, row_count))
    rows, labels = np.arange(row_count), np.full(row_count, -1)
    root = build_node(reachability, weights, min_cluster_size, rows, np.inf, exit_distances)
    clusters = [node for child in root.children for node in select_nodes(child)[1]]
    with np.errstate(invalid="ignore", divide="ignore"):
        for label, node in enumerate(clusters):
            labels[node.rows] = label
            probabilities[node.rows] = np.minimum(node.end_distance / exit_distances[node.rows], 1)
        pending = [root]
        for node in pending:
            pending += node.children
            peak_distance = exit_distances[node.rows].min()
            outlier_scores[node.fallen_rows] = 1 - peak_distance / exit_distances[node.fallen_rows]
    return labels, probabilities, outlier_scores
