"""The baseline command, using faiss: takes `FILE K` and writes a CSV of labels to stdout."""

import sys

import faiss
import numpy as np
import pyarrow
import pyarrow.csv


def compute_faiss_labels(rows, k, initial_centers=None, **options):
    """Run faiss k-means on the float32 matrix `rows`, and return each row's label."""
    model = faiss.Kmeans(rows.shape[1], k, **options)
    model.train(rows, init_centroids=initial_centers)
    return model.index.search(rows, 1)[1].ravel()


def compute_unsampled_faiss_labels(rows, k):
    """Run faiss k-means on all `rows`, like the other libraries; by default it subsamples."""
    return compute_faiss_labels(
        rows, k, min_points_per_centroid=1, max_points_per_centroid=len(rows)
    )


def read_csv_matrix(file):
    return np.column_stack(pyarrow.csv.read_csv(file).columns).astype(np.float32)


if __name__ == "__main__":
    labels = compute_unsampled_faiss_labels(read_csv_matrix(sys.argv[1]), int(sys.argv[2]))
    pyarrow.csv.write_csv(pyarrow.table({"label": labels}), sys.stdout.buffer)
