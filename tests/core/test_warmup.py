"""After `warm_up`, no input shape or dtype triggers compilation."""

import subprocess
import sys

# Runs in a subprocess, since other tests would have compiled what the warm-up misses.
CHECK = """
import importlib, pkgutil
import numpy as np
from scipy import sparse
import bregma
from bregma.runtime.jit import KERNELS
from bregma.warmup import warm_up

for module in pkgutil.walk_packages(bregma.__path__, "bregma."):
    importlib.import_module(module.name)
warm_up()
missed = [kernel.__name__ for kernel in KERNELS if not kernel.signatures]
assert not missed, missed

rng = np.random.default_rng(0)
for shape in [(30, 1), (3000, 1), (3000, 3), (1500, 30)]:
    values = rng.integers(1, 200, shape)
    frozen = values.astype(float)
    frozen.flags.writeable = False
    for rows in (values.astype("u1"), np.asfortranarray(values, "f4"), frozen, frozen[::2]):
        for options in ({"distance": "kl"}, {"distance": "mahalanobis", "order": 2}, {"k": None}):
            result = bregma.k_means(rows, **{"k": np.int32(3), "effort": "fast", **options})
            result.distortion, result.separation, result.exemplars(), result.model.assign(rows)
        some = rows[:300]
        bregma.merge_tree(some, 3).partition.separation, bregma.split_tree(some, 3)
        bregma.evaluate(some, result.labels[:300], silhouette=True)
bregma.k_means(frozen, 3, weights=np.arange(len(frozen)) % 2)
counts = sparse.random_array((900, 400), density=0.03, rng=rng)
bregma.k_means(counts, 3, distance="kl").model.assign(counts)
again = [kernel.__name__ for kernel in KERNELS if len(kernel.signatures) != 1]
assert not again, again
"""


def test_warm_up_compiles_each_kernel_exactly_once():
    process = subprocess.run([sys.executable, "-c", CHECK], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
