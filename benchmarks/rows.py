"""What one case cost, and how well it did."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Cost:
    """In seconds and bytes. `first` is the whole of a first run on an empty cache, and `compiling` the part of it
    that JAX spent tracing and compiling. `seconds` is None if there was only that run, and the two cannot be parted."""

    seconds: float | None = None
    first: float | None = None
    compiling: float | None = None
    memory: float | None = None


@dataclass(frozen=True)
class Row:
    """`versus` names an earlier row, whose time an event is divided by this one's. `flops` counts the matrix
    products. A `fault` fails the run, unless it is a peer's."""

    name: str
    cost: Cost = field(default_factory=Cost)
    events: int | None = None
    accuracy: dict[str, float] = field(default_factory=dict)
    versus: str | None = None
    flops: float | None = None
    peer: bool = False
    version: str = ""
    fault: str = ""
