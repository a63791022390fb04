"""The settings of JAX under which the tests run, and how the tests are shared between two workers."""

import gc
import os
import re

import jax
import pytest

from jaxtpc.parallel.events import expecting

os.environ["OMP_NUM_THREADS"] = "1"  # for the workers, which would otherwise spin on each other's core
malloc = "hugetlb=1", f"top_pad={2**26}", f"trim_threshold={2**30}", f"mmap_threshold={2**25}", "tcache_count=1000"
os.environ.setdefault("GLIBC_TUNABLES", ":".join(f"glibc.malloc.{each}" for each in malloc))  # fewer page faults
flags = [
    "backend_extra_options=xla_cpu_disable_loop_unrolling,xla_cpu_disable_slp_vectorizer",
    "cpu_parallel_codegen_split_count=1",
]
os.environ["XLA_FLAGS"] = " ".join(f"--xla_{flag}" for flag in flags)  # most of the suite's time is compiling
jax.config.update("jax_include_full_tracebacks_in_locations", False)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
gc.set_threshold(200_000, 50, 100)  # tracing makes millions of objects that stay

# Each is searched for in a test's id.
UNFOLDING = r"unfold|test_devices|\[pfn\]|\[measurement\]"
INFERENCE = r"/inference/|test_inference"
TPC = r"/(detector|reconstruction|calibration|cli|experiments)/|test_docs"
HARDLY_RUN = rf"{INFERENCE}|/nn/|/jets/|test_roots|test_store"


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    """Tests that share programs share a worker. The two large groups start first, and the other files fill in."""
    for item in items:
        name = item.nodeid
        if re.search(HARDLY_RUN, name):
            item.add_marker(pytest.mark.unoptimised)
        if re.search(f"{UNFOLDING}|{INFERENCE}", name):
            item.add_marker(pytest.mark.xdist_group("any-simulator"))
        else:
            item.add_marker(pytest.mark.xdist_group("tpc" if re.search(TPC, name) else item.path.stem))


@pytest.hookimpl(tryfirst=True)  # before any fixture, whatever its scope
def pytest_runtest_setup(item):
    jax.config.update("jax_disable_most_optimizations", bool(item.get_closest_marker("unoptimised")))


@pytest.fixture(scope="session", autouse=True)
def run_as_for_a_small_file():
    """The tests reconstruct few events, so Python too interprets its programs, as a command does for a small file."""
    with expecting(1):
        yield


@pytest.fixture(scope="session", autouse=True)
def cache_shared_between_workers(tmp_path_factory, worker_id):
    """It stands in for the user's, in child processes too."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "cache"
    os.environ["XDG_CACHE_HOME"] = str(folder)
    jax.config.update("jax_compilation_cache_dir", str(folder / "compiled"))
    return folder
