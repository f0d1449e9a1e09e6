"""A language model under continuous batching."""

import os
from collections.abc import Mapping, Sequence
from itertools import pairwise
from numbers import Integral
from pathlib import Path
from typing import Any, Unpack

from solbound import _core
from solbound.errors import InputError, naming
from solbound.planning.common import Devices, as_workload, load_devices
from solbound.prices import Prices, match_prices, parse_price, read_prices
from solbound.result import Result
from solbound.settings import SettingArguments, flag
from solbound.sharing import PlanArguments, check_most_devices, given_sharing, layout_options, split_arguments
from solbound.support import progress
from solbound.targets.kinds import Model
from solbound.targets.sizing import Sizing
from solbound.workload import Fp32Policy, Workload, load

_BATCHES = (3, 7)
"""Costs are linear in the batch, so two give all others. A batch of one runs other kernels."""
_MOST_POINTS, _MOST_NUMBER, _MOST_PIECES = 1000, 2**31 - 1, 64
DEFAULT_CHUNK, DEFAULT_DRAFT_COST = 8192, 0.05


class Serving(Result):
    """A server's speed and throughput at each concurrency."""

    kind = "serving"


def _whole(name: str, value: Any, least: int) -> int:
    if not (isinstance(value, Integral) and least <= int(value) <= _MOST_NUMBER):
        raise InputError(f"{flag(name)} takes a whole number from {least} to {_MOST_NUMBER:,}, not {value!r}")
    return int(value)


def _share(name: str, value: str | float, most: float = 1) -> float:
    with naming(flag(name)):
        share = _core.parse_share(value) if isinstance(value, str) else value
        if not 0 <= share <= most:
            raise InputError(f"give a share from 0% to {most:.0%}, not {value}")
    return share


def _seconds(name: str, value: str | float | None) -> float | None:
    with naming(flag(name)):
        seconds = _core.parse_duration(value) if isinstance(value, str) else value
        if seconds is not None and not 0 < seconds < 1e9:
            raise InputError(f"give a time above zero, like 50ms, not {value}")
    return seconds


def _concurrencies(given: int | str | Sequence[int] | None) -> list[int]:
    if isinstance(given, str):
        words = [word.strip() for word in given.split(",")]
        given = [int(word) if word.isascii() and word.isdecimal() else word for word in words]  # type: ignore[misc]
    counts = [] if given is None else [given] if isinstance(given, Integral) else list(given)  # type: ignore[arg-type]
    if len(counts) > _MOST_POINTS:
        raise InputError(f"--concurrency takes up to {_MOST_POINTS:,} values, not {len(counts):,}")
    return sorted({_whole("concurrency", each, 1) for each in counts})


def _at_two_batches(workload: Workload, weight: float = 1, **sizes: int) -> _core.PassAtTwoBatches:
    small, large = (workload.resized(batch=batch, **sizes)._core for batch in _BATCHES)
    return _core.PassAtTwoBatches(small, large, weight)


def _stretches(sizing: Sizing, prompt: int, generate: int) -> list[tuple[int, float]]:
    """The middle and the share of each stretch of an answer over which the costs go evenly."""
    cached = range(prompt, prompt + max(generate - 1, 1))
    ends = sorted({cached.start, cached.stop, *sizing.limits(cached)})
    if len(ends) > _MOST_PIECES:
        raise InputError(f"this model's attention changes over {_MOST_PIECES} times in an answer; lower --generate")
    return [((start + stop - 1) // 2, (stop - start) / len(cached)) for start, stop in pairwise(ends)]


def _own_stretches(sizing: Sizing, prompt: int, generate: int, prefix: int, spread: float) -> list[tuple[int, float]]:
    """Those of the cache that no two sequences share, never above its mean. Empty if that is the whole cache."""
    if spread and sizing.windows:
        # A cache is concave in its length, so its mean is least if all lengths are at the two ends.
        ends = [(int(prompt * scale) - prefix, int(generate * scale)) for scale in (1 - spread, 1 + spread)]
        return [(context, share / 2) for end in ends for context, share in _stretches(sizing, *end)]
    if not prefix:
        return []
    if not sizing.chunks:
        return _stretches(sizing, prompt - prefix, generate)
    # Without the prefix, the chunks would start elsewhere.
    shortest = min(sizing.chunks)
    return [
        (min(context - prefix, context % shortest), share) for context, share in _stretches(sizing, prompt, generate)
    ]


def _decode_steps(workload: Workload, stretches: list[tuple[int, float]], draft: int) -> list[_core.PassAtTwoBatches]:
    return [
        _at_two_batches(workload, share, prompt=draft + 1, context=context, generate=0) for context, share in stretches
    ]


def _check_spread(sizing: Sizing, prompt: int, generate: int, spread: float) -> None:
    """A cache starts again with each chunk, so lengths across one can cost far less than their mean does."""
    for chunk in sizing.chunks if spread else ():
        if prompt * (1 - spread) // chunk != (prompt + generate) * (1 + spread) // chunk:
            raise InputError(
                f"this model attends in chunks of {chunk:,} tokens, and with --spread the lengths lie in several; "
                "leave it out, and try the shortest and the longest"
            )


def _sizing(workload: Workload) -> Sizing:
    sizing = workload._origin[0].sizing if workload._origin else None
    if sizing is None or not (sizing.generates and sizing.takes_prompt) or sizing.has_encoder:
        raise InputError(
            f"serving needs a decoder that generates text, as a config.json or hf:ORG/NAME, and {workload.source} is "
            "none; for other models, see `solbound system`"
        )
    if workload._settings.train:
        raise InputError("--train does not apply to serving")
    return sizing


def _opened(model: Model | Workload, settings: SettingArguments, prompt: int, prefix: int) -> Workload:
    for name in ("batch", "context"):
        if settings.get(name) is not None:
            raise InputError(f"{flag(name)} does not apply to serving; give --concurrency and --prefix")
    if isinstance(model, Workload):
        return as_workload(model, (), settings)
    first: SettingArguments = {"batch": _BATCHES[0], "prompt": prompt - prefix, "context": prefix, "generate": 0}
    try:
        return load(model, (), **(settings | first))
    except InputError as error:
        if "does not apply to" in str(error) and not settings.get("train"):
            _sizing(load(model, (), **settings))
        raise


def serving(
    model: Model | Workload,
    hw: Devices = "all",
    *,
    concurrency: int | str | Sequence[int] | None = None,
    first_token: str | float | None = None,
    per_token: str | float | None = None,
    spread: str | float = 0.0,
    rounds: int | None = None,
    prefix: int = 0,
    chunk: int | None = None,
    draft: int = 0,
    acceptance: str | float | None = None,
    draft_cost: str | float | None = None,
    images: int = 0,
    image_tokens: int | None = None,
    encoder: Model | None = None,
    prefill_devices: int | None = None,
    prefill_parallel: str | None = None,
    max_devices: int | None = None,
    prices: Mapping[str, str | float] | None = None,
    price_file: str | os.PathLike[str] | None = None,
    fp32: Fp32Policy = "tf32",
    **settings: Unpack[PlanArguments],
) -> Serving:
    """The floor and the estimate of a server's first token, time for each token and throughput.

    With several devices, or with a target, `max_devices` or `devices` but no `parallel`, it searches the usual layouts.

    Args:
        model: A language model's configuration, or a workload that was loaded from one.
        concurrency: The numbers of requests under way. By default, powers of two up to the most that fit.
        first_token: The target for the mean time to the first token, like "500ms", or seconds.
        per_token: That for each further token.
        spread: Lengths lie evenly within this share of their means, like "20%".
        rounds: For a benchmark whose clients all start at once, the requests that each sends.
        prefix: Tokens at the start of every prompt that are the same, and cached.
        chunk: The most tokens of prompts in one step, 8,192 by default.
        draft: Tokens that speculative decoding drafts in each step.
        acceptance: The chance that each is accepted, like "70%".
        draft_cost: The share of a step that drafting one takes, 5% by default. Only the estimate has it.
        images: In each request, beside the `prompt` tokens of text.
        image_tokens: What each image adds to the prompt. By default, from the configuration.
        encoder: A model by name that encodes one image. By default, the configuration's own.
        prefill_devices: With `prefill_parallel`, a pool that takes the prompts alone.
        max_devices: The most that a search tries, 64 by default.
        prices: Dollars an hour by device, like "2.50/h". They override the file's.
        settings: The mean `prompt` and `generate`, which are needed, the what-ifs, and the layout as for `analyze`.
    """
    sharing, chosen = split_arguments(settings)
    sharing.check_training(False)
    check_most_devices(max_devices, settings)
    if chosen.get("prompt") is None or chosen.get("generate") is None:
        raise InputError("give the mean lengths of a request with --prompt and --generate")
    text, generate = _whole("prompt", chosen.pop("prompt"), 1), _whole("generate", chosen.pop("generate"), 1)
    if _whole("prefix", prefix, 0) >= text:
        raise InputError(f"--prefix is a part of --prompt, so it must be below {text:,}")
    if (_whole("draft", draft, 0) > 0) != (acceptance is not None):
        raise InputError("speculative decoding needs both --draft and --acceptance, as in --draft 3 --acceptance 70%")
    if not draft and draft_cost is not None:
        raise InputError("--draft-cost needs --draft and --acceptance")
    if generate == 1 and per_token is not None:
        raise InputError("with --generate 1 no token follows the first, so --per-token does not apply")
    if not _whole("images", images, 0) and (image_tokens is not None or encoder is not None):
        raise InputError("--image-tokens and --encoder need --images")
    devices = load_devices(hw)
    listed = Prices() if price_file is None else read_prices(Path(price_file))
    known, warnings = match_prices(listed, [parse_price(*each) for each in (prices or {}).items()], devices)
    if not all(each.is_hourly for each in known.values()):
        raise InputError("the cost of tokens needs hourly prices, like h200=3.50/h")
    prompts = None
    if prefill_devices is not None or prefill_parallel is not None:
        pool = {"devices": prefill_devices, "parallel": prefill_parallel, "microbatches": None}
        prompts = layout_options(given_sharing(settings) | pool)
    options = _core.ServingOptions(
        _concurrencies(concurrency),
        _seconds("first_token", first_token),
        _seconds("per_token", per_token),
        sharing,
        prompts,
        max_devices,
        [known[each.name].dollars if each.name in known else None for each in devices],
        fp32,
    )
    chunk = DEFAULT_CHUNK if chunk is None else _whole("chunk", chunk, 1)
    rounds = None if rounds is None else _whole("rounds", rounds, 1)
    draft_cost = DEFAULT_DRAFT_COST if draft_cost is None else draft_cost
    shares = _share("spread", spread), _share("acceptance", acceptance or 0.0), _share("draft_cost", draft_cost)

    if text * (1 - shares[0]) < prefix:
        raise InputError(
            f"with this --spread some prompts would be shorter than the --prefix of {prefix:,}; lower either"
        )

    seen, is_held = None, False
    if images:
        from solbound.planning.images import image_encoder

        encoding, tokens, is_held = image_encoder(model, encoder, image_tokens)
        seen, text = _at_two_batches(encoding), text + images * _whole("image_tokens", tokens, 1)
    workload = _opened(model, chosen, text, prefix)
    sizing = _sizing(workload)
    _check_spread(sizing, text, generate, shares[0])
    mix = _core.RequestMix(text, generate, prefix, shares[0], chunk, draft, *shares[1:], images, is_held, rounds)
    prefill = _at_two_batches(workload, prompt=text - prefix, context=prefix, generate=0)
    steps = _decode_steps(workload, _stretches(sizing, text, generate), draft)
    own = _decode_steps(workload, _own_stretches(sizing, text, generate, prefix, shares[0]), draft)
    with progress.stage("planning the server"):
        cores = [each._core for each in devices]
        return Serving(_core.serving_json(mix, prefill, steps, own, seen, cores, options, warnings))
