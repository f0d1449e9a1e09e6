"""The arguments that several commands share."""

import inspect
from collections.abc import Callable
from enum import StrEnum
from functools import wraps
from typing import Annotated, Any

import typer

from solbound.errors import InputError


class Fp32(StrEnum):
    TF32 = "tf32"
    TORCH = "torch"
    IEEE = "ieee"


Target = Annotated[
    str,
    typer.Argument(
        help="A Python file with Model and get_inputs, FILE.py:NAME where NAME() returns (callable, args), a .loop or "
        ".onnx file, a config.json, hf:ORG/NAME, timm:NAME, or a folder with definition.json and workload.jsonl."
    ),
]
Hw = Annotated[
    str,
    typer.Option(
        "--hw", help="A device from `solbound hw list`, a device file, or `local` after `solbound calibrate`."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
OnChip = Annotated[
    str | None, typer.Option("--on-chip", metavar="SIZE", help="In place of the device's on-chip capacity, like 2MiB.")
]
Fp32Option = Annotated[
    Fp32,
    typer.Option(
        "--fp32", help="Which fp32 contractions may use TF32: all, convolutions and recurrent layers, or none."
    ),
]


def parse_sizes(written: list[str] | None) -> dict[str, int]:
    sizes = {}
    for setting in (part for each in written or [] for part in each.split(",")):
        name, _, value = setting.partition("=")
        try:
            sizes[name.strip()] = int(value)
        except ValueError:
            raise InputError(f"--size takes NAME=N with a whole number, as in M=4096, not '{setting}'") from None
    return sizes


def _parse_definitions(written: list[str] | None) -> dict[str, str]:
    definitions = {}
    for each in written or []:
        op, _, where = each.partition("=")
        if not (op and where) or op in definitions:
            raise InputError(f"--define takes OP=FILE.loop or OP=llm, once for each operator, not '{each}'")
        definitions[op] = where
    return definitions


def _number(meaning: str) -> Any:
    return typer.Option(metavar="N", help=meaning)


def _word(choices: str, meaning: str) -> Any:
    return typer.Option(metavar=choices, help=meaning)


Sizes = Annotated[list[str] | None, _word("NAME=N", "Set a named size or symbolic dimension. Repeatable.")]
Reference = Annotated[str | None, _word("FILE", "Check Loop IR against this: FILE.py:NAME, a .c file or an .npz.")]
Endpoint = Annotated[str | None, _word("URL", "An OpenAI-compatible server; else OPENAI_BASE_URL.")]
LanguageModel = Annotated[str | None, _word("NAME", "The language model on that server, or `local` for one run here.")]
Attempts = Annotated[int | None, _number("The most replies to ask of the language model.")]


def _settings(
    size: Sizes = None,
    batch: Annotated[int | None, _number("The batch size of a model by name or an ONNX file.")] = None,
    prompt: Annotated[int | None, _number("Tokens in the prompt.")] = None,
    generate: Annotated[int | None, _number("Decode steps after the prompt.")] = None,
    context: Annotated[int | None, _number("Tokens that are cached before the prompt.")] = None,
    trips: Annotated[int | None, _number("Trips of each while loop that data ends.")] = None,
    train: Annotated[bool, typer.Option("--train", help="Add a backward pass and an optimiser step.")] = False,
    optimizer: Annotated[str | None, _word("sgd|adamw", "The optimiser of --train; adamw by default.")] = None,
    autocast: Annotated[str | None, _word("fp16|bf16", "Run PyTorch code under CUDA's autocast.")] = None,
    dtype: Annotated[str | None, _word("fp64|fp32|fp16|bf16|fp8", "What if floats had this type?")] = None,
    weights: Annotated[str | None, _word("int4|int8|fp4|fp8|fp16|bf16", "What if weight matrices had this?")] = None,
    group: Annotated[int | None, _number("Quantised weights for each scale.")] = None,
    kv_dtype: Annotated[str | None, _word("int4|int8|fp4|fp8|fp16|bf16|fp32", "What if the KV cache had this?")] = None,
    sparsity: Annotated[str | None, _word("2:4", "What if weight matrices were pruned?")] = None,
    frontend: Annotated[str | None, _word("llm", "Have a language model translate the source.")] = None,
    define: Annotated[list[str] | None, _word("OP=FILE.loop|llm", "Fill in an opaque operator. Repeatable.")] = None,
    reference: Reference = None,
    endpoint: Endpoint = None,
    model: LanguageModel = None,
    attempts: Attempts = None,
) -> dict[str, Any]:
    given = dict(locals())
    del given["size"], given["optimizer"]
    given |= {"llm": given.pop("model"), "define": _parse_definitions(define)}
    if optimizer and not train:
        raise InputError("--optimizer needs --train")
    return given | {"sizes": parse_sizes(size), "train": optimizer or train}


def with_shared(command: Callable[..., None], parameter: str, make: Callable[..., object]) -> Callable[..., None]:
    """Gives a command the parameters of `make` as options. It receives what `make` returns as `parameter`."""
    shared = {name: each.replace(kind=each.KEYWORD_ONLY) for name, each in inspect.signature(make).parameters.items()}

    @wraps(command)
    def run(**arguments: Any) -> None:
        made = make(**{name: arguments.pop(name) for name in shared})
        command(**arguments, **{parameter: made})

    own = [each for each in inspect.signature(command).parameters.values() if each.name != parameter]
    run.__signature__ = inspect.Signature([*own, *shared.values()])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in [*own, *shared.values()]}
    return run


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options of a workload, which it receives as its parameter `settings`."""
    return with_shared(command, "settings", _settings)
