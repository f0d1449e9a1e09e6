"""What a shell offers for an option's value. Where nothing is offered, it completes the names of files."""

from collections.abc import Callable, Iterable
from pathlib import Path

_CATALOG = Path(__file__).parents[1] / "catalog"


def among(words: Iterable[str]) -> Callable[[], list[str]]:
    return lambda: list(words)


def devices() -> list[str]:
    return [*sorted(path.stem for path in _CATALOG.glob("*.toml")), "local"]


def device_lists(incomplete: str) -> list[str]:
    """For names with commas between them."""
    *earlier, _ = incomplete.split(",")
    return [",".join([*earlier, name]) for name in [*devices(), "all"] if name not in earlier]
