"""The tests spend most of their time compiling, so they compile cheaply."""

import os

import jax
import pytest

os.environ["OMP_NUM_THREADS"] = "1"  # for the workers, which would otherwise spin on each other's core
if jax.__version_info__ < (0, 11):  # later versions lack the flag
    os.environ["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false"


@pytest.fixture(autouse=True)
def skip_optimising_programs_that_hardly_run(request):
    """Those of `inference`, which no other test shares."""
    name = request.node.nodeid
    jax.config.update("jax_disable_most_optimizations", "inference" in name and "diagnostics" not in name)
