"""`translate`: any source to checked Loop IR."""

import json
from pathlib import Path
from typing import Annotated

import typer

import solbound
from solbound.cli.options import Attempts, Endpoint, Json, LanguageModel, Reference, Sizes, named_inputs, parse_sizes
from solbound.cli.streams import output_to_stderr, print_data, print_program, tell
from solbound.errors import InputError
from solbound.support.files import Destination


def translate(
    ctx: typer.Context,
    source: Annotated[
        str,
        typer.Argument(help="PyTorch, JAX, TensorFlow, NumPy, Triton, CUDA or C; or FILE.py:NAME. Checking runs it."),
    ],
    output: Annotated[Path | None, typer.Option("-o", "--output", metavar="FILE", help="Write to this file.")] = None,
    reference: Reference = None,
    size: Sizes = None,
    endpoint: Endpoint = None,
    model: LanguageModel = None,
    attempts: Attempts = None,
    candidates: Annotated[int, typer.Option(metavar="N", help="Keep the cheapest of N, from the first right one.")] = 2,
    cache: Annotated[bool, typer.Option(help="Reuse an earlier translation, and keep this one.")] = True,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="For each reply.")] = 600,
    max_tokens: Annotated[int | None, typer.Option(metavar="N", help="The longest reply.")] = None,
    as_json: Json = False,
) -> None:
    """Have a language model write a source as Loop IR, checked by execution. Exits with 1 if it is never right."""
    # Found out before the model is asked, as that takes time or money.
    if output is not None and output.suffix.lower() in (".py", ".c", ".cu", ".npz"):
        raise InputError(f"-o {output} would put Loop IR in place of a source; name a .loop file")
    file = None if output is None else Destination(output, named_inputs(ctx, "output"))
    with output_to_stderr():
        translation = solbound.translate(
            source,
            reference=reference,
            sizes=parse_sizes(size),
            endpoint=endpoint,
            model=model,
            attempts=attempts,
            candidates=candidates,
            cache=cache,
            timeout=timeout,
            max_tokens=max_tokens,
            progress=lambda attempt: tell(f"attempt {attempt.number}", attempt.fault or "right"),
        )
    for warning in translation.warnings:
        tell("warning", warning)
    tell("checked again, from the cache" if translation.cached else "checked", translation.checked_on)
    if file is not None:
        file.write(translation.text)
    if as_json:
        print_data(json.dumps({"schema": 1, **translation.to_dict(), "text": translation.text}) + "\n")
    elif output is None:
        print_program(translation.text)
