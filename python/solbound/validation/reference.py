"""What written Loop IR is held against."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from numpy.typing import NDArray

Sizes = Mapping[str, int]


@dataclass(frozen=True)
class Operand:
    name: str
    role: Literal["input", "weight", "state", "output"]
    """A `state` is updated in place, so it is both given and compared."""
    dtype: str
    """As Loop IR writes it."""
    shape: tuple[str, ...]
    """Loop IR expressions of the named sizes."""


@dataclass(frozen=True)
class Signature:
    sizes: Sizes
    """At the full size, where the bound is taken."""
    operands: tuple[Operand, ...]


class Sample(NamedTuple):
    """One run of a reference. Tensors go by the names of the signature's operands."""

    sizes: Sizes
    given: Mapping[str, NDArray[Any]]
    results: Mapping[str, NDArray[Any]]


class Reference(Protocol):
    """A source that can be run, or runs of it that were recorded."""

    @property
    def description(self) -> str:
        """What is run and how, as in "softmax.c, compiled with cc"."""

    @property
    def signature(self) -> Signature: ...

    def samples(self, seed: int, beyond: int = 0) -> list[Sample]:
        """Runs on signed values, several at each of two or more small settings of the sizes with unequal extents.

        `beyond` is the largest number in the program under test. Where it can be afforded, each size passes it in
        some setting, so that no guard or block size goes untested.
        """
