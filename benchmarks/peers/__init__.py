"""What users run today. Each script runs in an environment of its own, and imports neither JAX nor jaxtpc."""
