"""Neural posterior estimation (NPE)."""
