"""The tests spend most of their time compiling, so they compile cheaply."""

import gc
import os

import jax
import pytest

os.environ["OMP_NUM_THREADS"] = "1"  # for the workers, which would otherwise spin on each other's core
flags = ["backend_optimization_level=1", "llvm_disable_expensive_passes=true", "cpu_parallel_codegen_split_count=1"]
os.environ["XLA_FLAGS"] = " ".join(f"--xla_{flag}" for flag in flags)
jax.config.update("jax_include_full_tracebacks_in_locations", False)
gc.set_threshold(200_000, 50, 100)  # tracing makes millions of objects that stay


@pytest.fixture(scope="session", autouse=True)
def cache_shared_between_workers(tmp_path_factory, worker_id):
    """It stands in for the user's, in child processes too."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "cache"
    os.environ["XDG_CACHE_HOME"] = str(folder)
    jax.config.update("jax_compilation_cache_dir", str(folder / "compiled"))
    return folder


@pytest.fixture(autouse=True)
def skip_optimising_programs_that_hardly_run(request):
    """Those of `inference`, which no other test shares."""
    name = request.node.nodeid
    jax.config.update("jax_disable_most_optimizations", "inference" in name and "diagnostics" not in name)
