"""The sizes of a model by name, and the passes that some settings ask of it. No framework is needed for this."""

from typing import NamedTuple

from solbound.errors import InputError
from solbound.settings import Settings

SIZE_SETTINGS = ("batch", "prompt", "generate", "context")
_DEFAULT_PROMPT, _DEFAULT_STEPS = 512, 128


class Sizes(NamedTuple):
    """Of one pass. A workload that has no such sizes has the defaults."""

    batch: int = 1
    prompt: int = 1
    """The new tokens; in any pass of an encoder-decoder model, those of its encoder."""
    context: int = 0
    """The positions that are cached before the pass."""


class Sizing(NamedTuple):
    """What a model's passes depend on, beside the settings."""

    name: str
    takes_prompt: bool = False
    generates: bool = False
    has_encoder: bool = False
    positions: int | None = None
    windows: tuple[int, ...] = ()
    """The cache lengths at which a window is first full, or a selection starts."""
    chunks: tuple[int, ...] = ()
    """The sizes of chunked attention."""

    def check(self, settings: Settings) -> None:
        """Refuses the settings that would have no effect on the analysis."""
        if self.generates and not settings.train:
            settings.allow_only("generation; give --dtype instead", *SIZE_SETTINGS, "sizes")
        else:
            kind = "a training step" if settings.train else "a model that does not generate text"
            settings.allow_only(kind, "batch", "prompt", "sizes", "train", "autocast")

    def first_pass(self, settings: Settings) -> Sizes:
        """The only one, or the prefill."""
        batch, context = settings.batch or 1, settings.context or 0
        if context and self.has_encoder:
            raise InputError("--context does not apply to an encoder-decoder model, whose prompt is not cached")
        if not self.takes_prompt:
            if settings.prompt:
                raise InputError(f"--prompt does not apply to {self.name}, whose input is not text")
            return Sizes(batch, 1, context)
        shares_positions = self.generates and not settings.train and not self.has_encoder
        room = (self.positions or 0) - (context + _steps(settings) if shares_positions else 0)
        return Sizes(batch, settings.prompt or (min(_DEFAULT_PROMPT, room) if room > 0 else _DEFAULT_PROMPT), context)

    def decoded(self, settings: Settings) -> range:
        """For each decode step, the positions that are cached before it."""
        _, prompt, context = self.first_pass(settings)
        # The decoder of an encoder-decoder model has only its start token cached after the prompt.
        start = 1 if self.has_encoder else context + prompt
        return range(start, start + _steps(settings))

    def step(self, prefill: Sizes, cached: int) -> Sizes:
        return Sizes(prefill.batch, prefill.prompt if self.has_encoder else 1, cached)

    def limits(self, cached: range) -> list[int]:
        """The cache lengths among these at which a step's cost starts to follow another line."""
        found = {*self.windows, *(chunk - 1 for chunk in self.chunks)}
        for chunk in self.chunks:
            found.update(range(cached.start - cached.start % chunk, cached.stop, chunk))
        return sorted(each for each in found if each in cached)

    def likely_changes(self) -> set[int]:
        """The lengths near which a pass may become another program."""
        return {*self.windows, *(chunk - 1 for chunk in self.chunks), *filter(None, [self.positions])}


def _steps(settings: Settings) -> int:
    return settings.generate if settings.generate is not None else 0 if settings.prompt else _DEFAULT_STEPS
