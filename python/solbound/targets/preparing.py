"""Fits a model to sizes that nobody has asked for yet: a few for the cache, and as many as possible for a file."""

from collections.abc import Iterator
from itertools import product

from solbound.targets.captures import FAILED_FIT, Captures
from solbound.targets.ranges import LEAST, MOST, free_sizes
from solbound.targets.sizing import Sizes, Sizing

_SPARE_OPERATORS = 8000
"""How many may be run, in all, for the cache."""
_SEED = Sizes(3, 509, 1021)
_MIXED_SEEDS = [*product((17, 509, 40009), (1021, 40009, 29)), (101, 1021), (101, 40009)]
"""Prompts after a context. Those ranges are not rectangles, so they are covered only around these."""
_MIXED_CAPTURES = 120
_MOST_PIECES, _MOST_FAILURES = 12, 3


def _seeds(sizing: Sizing, trains: bool) -> list[Sizes]:
    """One for each choice of free sizes that the model has; prompts after a context last."""
    most = (sizing.positions or MOST.context) // 2 - 3
    prompts = [max(min(_SEED.prompt, most), 2), 1] if sizing.takes_prompt else [1]
    contexts = [0, max(min(_SEED.context, most), 1)] if sizing.generates and not trains else [0]
    seeds = (Sizes(*each) for each in product([1, _SEED.batch], prompts, contexts))
    return sorted(seeds, key=lambda each: each.prompt > 1 and each.context > 0 and not sizing.has_encoder)


def _mixed_seeds(sizing: Sizing, batch: int) -> Iterator[Sizes]:
    """Each also with its longer length cut to the model's positions."""
    room = (sizing.positions or MOST.context) - 3
    for prompt, context in _MIXED_SEEDS:
        yield Sizes(batch, prompt, context)
        if min(prompt, context) < room < prompt + context:
            yield Sizes(batch, prompt, room - prompt) if prompt < context else Sizes(batch, room - context, context)


def _fitted_ends(captures: Captures, sizes: Sizes) -> list[Sizes]:
    """The high ends of the ranges around some sizes. A direct capture at one batch of several is no range."""
    return [each.high for each in captures.pieces if each.covers(sizes) and (each.low != each.high or sizes.batch == 1)]


def _cover_line(captures: Captures, seed: Sizes, name: str) -> None:
    """Along one length: from the seed, and then from the start of each gap."""
    length, failures = getattr(LEAST, name), 0
    if not _fitted_ends(captures, seed) and not captures.fit(seed, is_exact=True):
        return
    for _ in range(_MOST_PIECES):
        while ends := _fitted_ends(captures, seed._replace(**{name: length})):
            length = max(getattr(each, name) for each in ends) + 1
        if length > getattr(MOST, name) or failures > _MOST_FAILURES:
            return
        if not captures.fit(seed._replace(**{name: length}), is_exact=True):
            length, failures = length + 1, failures + 1


def prepare_if_cheap(captures: Captures) -> None:
    """While the framework is loaded anyway."""
    start = captures.count
    if not (captures.sizing and start and (operators := captures.cheap_operators())):
        return
    for seed in _seeds(captures.sizing, bool(captures.settings.train)):
        names = free_sizes(seed)
        has_failed = max(captures.fits.values(), default=0) >= FAILED_FIT
        if has_failed or (captures.count - start + 4 * len(names)) * operators > _SPARE_OPERATORS:
            return
        if captures.fits[names] == 0:
            captures.fit(seed)


def prepare_all(captures: Captures) -> None:
    """For a file that must do without the framework."""
    sizing, before = captures.sizing, captures.count
    if not (sizing and captures.open_model) or captures.settings.define:
        return
    for seed in _seeds(sizing, bool(captures.settings.train)):
        lengths = [name for name in free_sizes(seed) if name != "batch"]
        if len(lengths) == 1:
            _cover_line(captures, seed, lengths[0])
            continue
        start = captures.count
        for each in [seed, *(_mixed_seeds(sizing, seed.batch) if lengths else ())]:
            spent = captures.count - start
            if spent > (_MIXED_CAPTURES if spent and captures.cheap_operators() else 0):
                break
            if not _fitted_ends(captures, each):
                captures.fit(each)
    if captures.after_capture and captures.count > before:
        captures.after_capture(captures)
