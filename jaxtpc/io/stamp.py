"""The JSON object that is stored with a file: its format's version, the packages' versions, and any metadata."""

import json
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from jaxtpc.errors import InputError

FORMAT_VERSION = 2
METADATA_KEY = "jaxtpc"


def stamped(metadata: Mapping[str, Any]) -> str:
    versions = {package: version(package) for package in ("jaxtpc", "jax")}
    return json.dumps({"format_version": FORMAT_VERSION, "versions": versions, **metadata})


def unstamped(stamp: str | bytes) -> dict[str, Any]:
    metadata = json.loads(stamp)
    if (found := metadata.get("format_version", FORMAT_VERSION)) > FORMAT_VERSION:
        raise InputError(f"has format version {found}, and this jaxtpc reads up to {FORMAT_VERSION}; upgrade it")
    return metadata
