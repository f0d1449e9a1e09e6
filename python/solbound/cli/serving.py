"""`solbound serving`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import solbound
from solbound.cli.options import Fp32, Fp32Option, Target, pairs, with_settings
from solbound.cli.outputs import Outputs, with_outputs
from solbound.cli.planning import Devices
from solbound.cli.sharing import Count, Interconnect, MostDevices, Network, Node, Parallel, several
from solbound.cli.streams import output_to_stderr
from solbound.settings import SettingArguments

_REQUESTS = "Requests"


def _of_requests(form: str, meaning: str) -> Any:
    return typer.Option(metavar=form, help=meaning, rich_help_panel=_REQUESTS)


@with_settings
@with_outputs("serving")
def serving(
    target: Target,
    hw: Devices = None,
    concurrency: Annotated[
        str | None, typer.Option(metavar="A,B", help="Requests under way; else powers of two, while they fit.")
    ] = None,
    first_token: Annotated[str | None, typer.Option(metavar="TIME", help="The target for the first token.")] = None,
    per_token: Annotated[str | None, typer.Option(metavar="TIME", help="The target for each further token.")] = None,
    price: Annotated[
        list[str] | None, typer.Option(metavar="NAME=PRICE", help="Dollars an hour, like h200=3.50/h. Repeatable.")
    ] = None,
    prices: Annotated[Path | None, typer.Option(metavar="FILE", help="A table of devices and hourly prices.")] = None,
    spread: Annotated[str, _of_requests("SHARE", "Lengths lie within this share of their means.")] = "0%",
    rounds: Annotated[int | None, _of_requests("N", "For a benchmark: the requests that each client sends.")] = None,
    prefix: Annotated[int, _of_requests("N", "Tokens that all prompts start with, which are cached.")] = 0,
    chunk: Annotated[int | None, _of_requests("N", "The most tokens of prompts in one step; else 8192.")] = None,
    draft: Annotated[int, _of_requests("N", "Tokens that speculative decoding drafts in a step.")] = 0,
    acceptance: Annotated[str | None, _of_requests("SHARE", "The chance that each is accepted, like 70%.")] = None,
    draft_cost: Annotated[str | None, _of_requests("SHARE", "What drafting one adds to a step; else 5%.")] = None,
    images: Annotated[int, _of_requests("N", "Images in each request.")] = 0,
    image_tokens: Annotated[int | None, _of_requests("N", "What each adds to the prompt; else as configured.")] = None,
    encoder: Annotated[str | None, _of_requests("TARGET", "A model by name that encodes one; else its own.")] = None,
    devices: Count = None,
    parallel: Parallel = None,
    interconnect: Interconnect = None,
    node: Node = None,
    network: Network = None,
    prefill_devices: Annotated[int | None, several("N", "Further devices, which take the prompts alone.")] = None,
    prefill_parallel: Annotated[str | None, several("SCHEME", "How those share them.")] = None,
    max_devices: MostDevices = None,
    fp32: Fp32Option = Fp32.TF32,
    *,
    outputs: Outputs,
    settings: SettingArguments,
) -> None:
    """A language model under continuous batching: latency, throughput, cost, and the devices and layout to use."""
    with output_to_stderr():
        found = solbound.serving(
            target,
            hw=",".join(hw or ["all"]),
            prices=pairs(price, "--price", "h200=3.50/h"),
            price_file=prices,
            fp32=fp32.value,
            concurrency=concurrency,
            first_token=first_token,
            per_token=per_token,
            spread=spread,
            rounds=rounds,
            prefix=prefix,
            chunk=chunk,
            draft=draft,
            acceptance=acceptance,
            draft_cost=draft_cost,
            images=images,
            image_tokens=image_tokens,
            encoder=encoder,
            devices=devices,
            parallel=parallel,
            interconnect=interconnect,
            node=node,
            network=network,
            prefill_devices=prefill_devices,
            prefill_parallel=prefill_parallel,
            max_devices=max_devices,
            **settings,
        )
    outputs.deliver(found)
