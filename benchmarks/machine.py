"""What the times were measured on."""

import platform
import re
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.bench import Bench
from benchmarks.clock import measured
from benchmarks.processes import isolated
from benchmarks.rows import Row

SIDE = 2048


def described(bench: Bench, cores: int | None) -> dict[str, Any]:
    """`throughput` is in float32 FLOP/s, on so many `cores` or, with None, on the device that JAX finds."""
    [product] = isolated(bench, _matrix_product, cores=cores)
    if product.fault:
        raise SystemExit(f"A matrix product {product.fault}")
    versions = {name: version(name) for name in ("jaxtpc", "jax", "numpy")} | {"python": platform.python_version()}
    throughput = product.flops / product.cost.seconds
    return {"device": product.name, "cores": len(bench.cores), "throughput": throughput, "versions": versions}


def _matrix_product(bench: Bench) -> Iterator[Row]:
    matrix, device = jax.device_put(np.ones((SIDE, SIDE), np.float32)), jax.devices()[0]
    (matrix @ matrix).block_until_ready()
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    name = processor[1] if processor and device.platform == "cpu" else device.device_kind
    yield Row(name, measured(bench, lambda: matrix @ matrix)[1], flops=2 * SIDE**3)
