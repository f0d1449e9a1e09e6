"""All that has been captured of one target, which answers for as many sizes as it can."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import product
from typing import NamedTuple

from solbound import _core
from solbound.errors import InputError
from solbound.settings import Settings, TypeChanges
from solbound.support import progress
from solbound.targets.captured import Captured, Piece
from solbound.targets.generation import Steps, decode_phases
from solbound.targets.provenance import Provenance
from solbound.targets.ranges import LEAST, MOST, fit_around, free_sizes
from solbound.targets.sizing import Sizes, Sizing

_CAPTURES_BEFORE_FIT = 3
"""A fit takes 4 to 13 captures, so it waits until direct ones have cost nearly as much."""
_MOST_FITS, _FAILED_FIT = 8, 4
"""For each choice of free sizes. One that fails counts as several."""
_SPARE_LAYERS = 140
"""How many layers may be run, in all, to prepare for questions that have not been asked."""
_SEED = Sizes(3, 509, 1021)
_MIXED_SEEDS = list(product((17, 509, 40009), (1021, 40009, 29)))
"""Prompts after a context. Those ranges are not rectangles, so they are covered only around these."""
_MIXED_CAPTURES = 90
_MOST_PIECES = 12
_KEPT_PASSES = 8


class Capturer(NamedTuple):
    """A model by name, in its framework."""

    sizing: Sizing
    capture: Callable[[Sizes], Captured]
    states_cache: bool = False
    layers_run: Callable[[], int | None] = lambda: None
    """How many layers a capture runs, if that is all that it costs."""
    is_self_contained: bool = True
    """It was built from the target alone."""


class Analysed(NamedTuple):
    core: _core.Workload
    settings: Settings
    first: Sizes
    decode: tuple[Steps, ...] | None
    """None but for generation."""


@dataclass
class Captures:
    source: str
    settings: Settings
    """Those that it was captured with."""
    pieces: list[Piece] = field(default_factory=list)
    sizing: Sizing | None = None
    """Of a model by name. Any other target has one piece."""
    states_cache: bool = False
    """The formats hold the types of keys and values, --kv-dtype included."""
    translations: Callable[[], list[Provenance]] = list
    open_model: Callable[[], Capturer] | None = None
    """Without it, there are only the pieces."""
    fits: Counter[tuple[str, ...]] = field(default_factory=Counter)
    after_capture: Callable[["Captures"], None] | None = None
    is_foreign: bool = False
    """It comes from a file that anyone may have written."""
    is_stateful: bool = False
    """Captures change the model, so each builds it anew."""
    count: int = 0
    """The passes that this process has captured."""

    def __post_init__(self) -> None:
        self._first: Piece | None = None
        self._lifted = lru_cache(_KEPT_PASSES)(self._lift)

    @staticmethod
    def of(
        source: str, settings: Settings, open_model: Callable[[], Capturer], after_capture: Callable[["Captures"], None]
    ) -> "Captures":
        """Of a model by name, which is opened at once."""
        made = Captures(source, settings, open_model=open_model, after_capture=after_capture)
        made.sizing, made.states_cache = made._model.sizing, made._model.states_cache
        return made

    @cached_property
    def _model(self) -> Capturer:
        assert self.open_model
        return self.open_model()

    def analyse(
        self, settings: Settings, first: Sizes | None = None, decode: tuple[Steps, ...] | None = None
    ) -> Analysed:
        """The workload for settings that differ from its own in sizes or what-ifs; or with the passes given."""
        before, sizing = self.count, self.sizing
        changes = (replace(settings, kv_dtype=None) if self.states_cache else settings).type_changes()
        named = tuple(settings.sizes.items())
        is_planned = first is not None
        if first is None and sizing:
            sizing.check(settings)
            first = sizing.first_pass(settings)
        first = first or Sizes()
        lifted = self._lifted(first, changes, named)
        if sizing and sizing.generates and not settings.train:

            def step(cached: int) -> _core.Pass:
                return self._lifted(sizing.step(first, cached), changes, named)

            if is_planned:
                phases = {each: each.phase(step) for each in decode or ()}
            else:
                phases = decode_phases(step, cached := sizing.decoded(settings), sizing.limits(cached))
            core = _core.Workload(_core.Request(first.batch, first.prompt), lifted, list(phases.values()))
            decode = tuple(phases)
        else:
            core, decode = _core.Workload(lifted), None
        translations = [_core.Translation(*astuple(each)) for each in self.translations()]
        core.provenance = _core.Provenance(self.source, settings.what_ifs(), translations)
        if self.after_capture and self.count > before:
            self.after_capture(self)
        return Analysed(core, settings, first, decode)

    def _lift(self, sizes: Sizes, changes: TypeChanges, named: tuple[tuple[str, int], ...]) -> _core.Pass:
        captured = self._find(sizes)
        with progress.stage("analysing"):
            return captured.lift(changes, sizes._asdict() if self.sizing else dict(named), self.is_foreign)

    def _covering(self, sizes: Sizes) -> Piece | None:
        return next((each for each in self.pieces if each.covers(sizes)), None)

    def _capture(self, sizes: Sizes) -> Captured:
        if (known := self._covering(sizes)) and known.low == known.high:
            return known.captured
        if self.is_stateful:
            vars(self).pop("_model", None)
        self.count += 1
        captured = self._model.capture(sizes)
        self._first = self._first or Piece(sizes, sizes, captured)
        return captured

    def _find(self, sizes: Sizes) -> Captured:
        if known := self._covering(sizes):
            return known.captured
        if self.open_model is None:
            raise InputError(
                f"{self.source} was saved without a pass of {sizes.prompt:,} new tokens after {sizes.context:,} cached "
                f"ones at a batch of {sizes.batch:,}; analyse the model itself, or save it again with these sizes"
            )
        family = free_sizes(sizes)
        earlier = sum(each.low == each.high and free_sizes(each.low) == family for each in self.pieces)
        with progress.stage(f"capturing {self.source}"):
            self.pieces.append(direct := Piece(sizes, sizes, self._capture(sizes)))
        if earlier >= _CAPTURES_BEFORE_FIT and self.fits[family] < _MOST_FITS:
            self._fit(sizes)
        return direct.captured

    def _fit(self, seed: Sizes, is_exact: bool = False) -> Piece | None:
        """A definition of an operator is checked at the sizes of each call, so it is not carried to others."""
        found = None
        if self.sizing and not self.settings.define and not self.is_stateful:
            with progress.stage(f"preparing {self.source} for other sizes"), suppress(InputError):
                found = fit_around(self._capture, seed, self.sizing.likely_changes(), is_exact)
            if not self._is_as_before():
                found, self.is_stateful = None, True
        self.fits[free_sizes(seed)] += 1 if found else _FAILED_FIT
        self.pieces += [found] if found else []
        return found

    def _is_as_before(self) -> bool:
        """Whether the first capture can be repeated. A model may keep something from a call, such as a larger buffer."""
        with suppress(InputError):
            return self._first is None or self._model.capture(self._first.low) == self._first.captured
        return False

    def _seeds(self) -> Iterator[Sizes]:
        """One for each choice of free sizes that the model has; those with one length first."""
        assert self.sizing
        generates = self.sizing.generates and not self.settings.train
        most = (self.sizing.positions or MOST.context) // 2
        prompts = [max(min(_SEED.prompt, most - 3), 2), 1] if self.sizing.takes_prompt else [1]
        contexts = [0, max(min(_SEED.context, most - 3), 1)] if generates else [0]
        seeds = (Sizes(*each) for each in product([1, _SEED.batch], prompts, contexts))
        has_encoder = self.sizing.has_encoder
        yield from sorted(seeds, key=lambda each: each.prompt > 1 and each.context > 0 and not has_encoder)

    def prepare_if_cheap(self) -> None:
        """Fits what later questions are likely to need, while the framework is loaded."""
        layers = self._model.layers_run() if self.sizing and self.count else None
        start = self.count
        for seed in self._seeds() if layers else ():
            if (self.count - start + 4 * len(free_sizes(seed))) * (layers or 0) > _SPARE_LAYERS:
                return
            if self.fits[free_sizes(seed)] == 0:
                self._fit_or_capture(seed)

    def _fit_or_capture(self, seed: Sizes, is_exact: bool = False) -> Piece | None:
        found = self._fit(seed, is_exact) if free_sizes(seed) else None
        if found is None and not self._covering(seed):
            with suppress(InputError):
                self.pieces.append(Piece(seed, seed, self._capture(seed)))
        return found

    def prepare_all(self) -> None:
        """Covers as many sizes as it can, for a file that must do without the framework."""
        if not (self.sizing and self.open_model) or self.settings.define:
            return
        before = self.count
        for seed in self._seeds():
            lengths = [name for name in free_sizes(seed) if name != "batch"]
            if len(lengths) == 1:
                self._cover_line(seed, lengths[0])
                continue
            start = self.count
            others = (Sizes(seed.batch, *each) for each in _MIXED_SEEDS if lengths)
            for each in [seed, *others]:
                if self.count - start < _MIXED_CAPTURES and not self._is_fitted(each):
                    self._fit_or_capture(each)
        if self.after_capture and self.count > before:
            self.after_capture(self)

    def _is_fitted(self, sizes: Sizes) -> bool:
        """A direct capture at one batch of several does not do for the others."""
        return any(each.covers(sizes) and (each.low != each.high or sizes.batch == 1) for each in self.pieces)

    def _cover_line(self, seed: Sizes, name: str) -> None:
        """From the seed, and then from the start of each gap."""
        length, failures = getattr(LEAST, name), 0
        if not self._is_fitted(seed) and self._fit_or_capture(seed, is_exact=True) is None:
            return
        for _ in range(_MOST_PIECES):
            while ends := [
                getattr(each.high, name)
                for each in self.pieces
                if each.covers(at := seed._replace(**{name: length})) and (each.low != each.high or at.batch == 1)
            ]:
                length = max(ends) + 1
            if length > getattr(MOST, name) or failures > 3:
                return
            if self._fit_or_capture(seed._replace(**{name: length}), is_exact=True) is None:
                length, failures = length + 1, failures + 1
