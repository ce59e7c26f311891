"""k-medoids: each center is a row, under any distance."""
