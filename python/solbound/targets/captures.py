"""All that has been captured of one target, which answers for as many sizes as it can."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from solbound import _core
from solbound.errors import InputError
from solbound.settings import Settings, TypeChanges
from solbound.support import progress
from solbound.targets.captured import Captured, Piece, coverage, range_text
from solbound.targets.generation import Steps, decode_phases
from solbound.targets.provenance import Provenance
from solbound.targets.ranges import LEAST, fit_around, free_sizes
from solbound.targets.sizing import Sizes, Sizing

_FEW_OPERATORS = 400
_CAPTURES_BEFORE_FIT = {True: 3, False: 12}
"""By whether a capture runs few operators. A fit takes 5 to 30 captures, so it waits until it is likely to pay."""
_NARROW = 64
"""A range of fewer lengths than this shows a graph that changes in stairs."""
_MOST_FITS, FAILED_FIT = 8, 4
"""For each choice of free sizes. One that fails counts as several."""
_KEPT_PASSES = 8


def _is_narrow(piece: Piece) -> bool:
    """The shortest lengths may be special without any stairs."""
    ends = zip(piece.low[1:], piece.high[1:], LEAST[1:], strict=True)
    return any(low > least + _NARROW and high - low < _NARROW for low, high, least in ends)


class Capturer(NamedTuple):
    """A model by name, in its framework."""

    sizing: Sizing
    capture: Callable[[Sizes], Captured]
    states_cache: bool = False
    operators_run: Callable[[], int | None] = lambda: None
    """How many operators a capture runs, if that is all that it costs."""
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
        self._inherited = len(self.pieces)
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
        before, was_stateful = self.count, self.is_stateful
        analysed = self._analyse(settings, first, decode)
        if self.after_capture and self.count > before:
            self.after_capture(self)
        return analysed if self.is_stateful == was_stateful else self._analyse(settings, first, decode)

    def _analyse(self, settings: Settings, first: Sizes | None, decode: tuple[Steps, ...] | None) -> Analysed:
        sizing = self.sizing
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
            raise InputError(self._not_covered(sizes))
        family = free_sizes(sizes)
        earlier = sum(each.low == each.high and free_sizes(each.low) == family for each in self.pieces)
        with progress.stage(f"capturing {self.source}"):
            self.pieces.append(Piece(sizes, sizes, self._capture(sizes)))
        if earlier >= _CAPTURES_BEFORE_FIT[bool(self.cheap_operators())] and self.fits[family] < _MOST_FITS:
            self.fit(sizes)
        return self._find(sizes)

    def cheap_operators(self) -> int | None:
        """How many a capture runs, if they are few."""
        operators = self._model.operators_run()
        return operators if operators and operators < _FEW_OPERATORS else None

    def _not_covered(self, sizes: Sizes) -> str:
        if self.sizing is None:
            return "it has no pass"
        positions = self.sizing.positions
        is_beyond = positions and sizes.context + sizes.prompt > positions and not self.sizing.has_encoder
        alike = [each for each in self.pieces if free_sizes(each.high) == free_sizes(sizes)]
        return (
            f"it was saved without a pass at {range_text(sizes, sizes)}. "
            + (f"It covers: {'; '.join(coverage(alike))}. " if alike else "")
            + "Save the model again with these sizes"
            + (f", if it can go beyond its {positions:,} positions" if is_beyond else "")
        )

    def fit(self, seed: Sizes, is_exact: bool = False) -> bool:
        """Whether it found a useful range. With none, it keeps the pass at the seed, if the model has one there."""
        found = None
        # A definition of an operator is checked at the sizes of each call, so it is not carried to others.
        if self.sizing and free_sizes(seed) and not self.settings.define and not self.is_stateful:
            doing = f"preparing {self.source} for other sizes, from {range_text(seed, seed)}"
            with progress.stage(doing), suppress(InputError):
                found = fit_around(self._capture, seed, self.sizing.likely_changes(), is_exact)
            if not self._is_as_before():
                found, self.is_stateful = None, True
                self._capture_again()
        is_useful = found is not None and not _is_narrow(found)
        self.fits[free_sizes(seed)] += 1 if is_useful or not free_sizes(seed) else FAILED_FIT
        if found or not self._covering(seed):
            with suppress(InputError):
                self.pieces.append(found or Piece(seed, seed, self._capture(seed)))
        return is_useful

    def _capture_again(self) -> None:
        """Each direct capture so far may have met what an earlier one left in the model."""
        own = self.pieces[self._inherited :]
        self.pieces[self._inherited :] = [each for each in own if each.low != each.high]
        self._lifted.cache_clear()
        for low, high, _ in own:
            if low == high:
                with suppress(InputError):
                    self.pieces.append(Piece(low, high, self._capture(low)))

    def _is_as_before(self) -> bool:
        """Whether the first capture can be repeated. A model may keep something from a call, such as a buffer."""
        with suppress(InputError):
            return self._first is None or self._model.capture(self._first.low) == self._first.captured
        return False
