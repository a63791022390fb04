"""The store of compiled programs that makes a second run start quickly."""

import jax
from platformdirs import user_cache_path


def keep_compiled_programs() -> None:
    """Turn on JAX's persistent cache, in the user's cache folder unless one is already chosen."""
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(user_cache_path("jaxtpc") / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
