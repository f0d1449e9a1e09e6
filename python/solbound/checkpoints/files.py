"""A checkpoint's configuration and the file beside it, from a folder or from the Hugging Face Hub."""

from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

from solbound.checkpoints import SIDECAR, read_scheme, reads_sidecar, states_scheme
from solbound.checkpoints.fields import Fields
from solbound.checkpoints.hub_cache import CachedRepository
from solbound.checkpoints.scheme import Scheme
from solbound.errors import InputError, read_text
from solbound.settings import Settings
from solbound.support.structured import parse_json

_CONFIG = "config.json"
_OLDER_SIDECARS = {"quantize_config.json": "gptq", "quant_config.json": "awq"}
"""AutoGPTQ and early AutoAWQ wrote their scheme only to these."""
_OF_ONNX_COPIES = {"per_model_config", "reduce_range", "modes"}
"""Transformers.js has a file of the same name, for the ONNX copies that it keeps beside the checkpoint."""
_WAY_OUT = "or give the path of a copy of its config.json"


class Unanswered(InputError):
    """Neither the Hub nor its cache says whether a repository has a file."""


class Location(NamedTuple):
    """Where a checkpoint is."""

    target: str
    """`hf:ORG/NAME`, with or without `@REVISION`, a configuration file, or a folder with a `config.json`."""
    hub_options: Mapping[str, Any] = {}
    """Those of `hf_hub_download`, such as `subfolder`."""

    @property
    def is_on_hub(self) -> bool:
        return self.target.startswith("hf:")


def _downloaded(location: Location, file: str) -> Path | None:
    """None if the repository is known to have no such file."""
    from huggingface_hub import errors, hf_hub_download

    repository = location.target.removeprefix("hf:")
    name, mark, revision = repository.partition("@")
    if mark and not revision:
        raise InputError(f"'{repository}' names no revision; write hf:ORG/NAME@REVISION, with a branch, tag or commit")
    try:
        return Path(hf_hub_download(name, file, revision=revision or None, **location.hub_options))
    except errors.HFValidationError as error:
        raise InputError(f"'{name}' is not the name of a model; write hf:ORG/NAME, {_WAY_OUT}") from error
    except errors.GatedRepoError as error:
        raise InputError(f"{name} is gated: accept its terms on the Hub and run `hf auth login`, {_WAY_OUT}") from error
    except errors.RepositoryNotFoundError as error:
        raise InputError(
            f"the Hub has no model {name}: check the name, run `hf auth login` if it is private, {_WAY_OUT}"
        ) from error
    except errors.RevisionNotFoundError as error:
        raise InputError(f"{name} has no revision '{revision}': give a branch, tag or commit of it") from error
    except (errors.HfHubHTTPError, errors.EntryNotFoundError, OSError) as error:
        is_local = isinstance(error, errors.LocalEntryNotFoundError)
        if isinstance(error, errors.EntryNotFoundError) and not is_local:
            return None
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if response is not None:
            # A mirror answers with the bare status.
            if response.status_code == HTTPStatus.NOT_FOUND:
                return None
            raise InputError(
                f"the Hub gives no {file} for {name} (status {response.status_code}): check the name and your access, "
                + _WAY_OUT
            ) from error
        raise InputError(
            f"the Hub cannot be reached, and its cache has no {file} for {name}: check the network and "
            f"HF_HUB_OFFLINE, {_WAY_OUT}"
        ) from error


def _parsed(path: Path) -> Any:
    text = read_text(path)
    try:
        return parse_json(text)
    except InputError as error:
        raise InputError(f"{path}: {error}; fetch or save it again") from error


def _local_config(target: str) -> Path:
    return Path(target, _CONFIG) if Path(target).is_dir() else Path(target)


def read_fields(target: str) -> dict[str, Any]:
    """`target` is that of a `Location`."""
    location = Location(target)
    path = _downloaded(location, _CONFIG) if location.is_on_hub else _local_config(target)
    if path is None:
        raise InputError(f"the Hub has no {_CONFIG} for {target}: check the name and your access, {_WAY_OUT}")
    fields = _parsed(path)
    if not isinstance(fields, dict) or not isinstance(fields.get("model_type"), str):
        raise InputError(f'{target} is not a transformers configuration: it has no "model_type", such as "llama"')
    return fields


def _sidecar_from_hub(location: Location) -> Any:
    try:
        path = _downloaded(location, SIDECAR)
    except InputError as error:
        cached = CachedRepository(location.target.removeprefix("hf:"), location.hub_options)
        if cached.has_no_sidecar():
            return None
        cause = str(error).removesuffix(f", {_WAY_OUT}")
        way_out = f"If it has no such file, give the folder {config.parent}" if (config := cached.find(_CONFIG)) else ""
        raise Unanswered(
            f"it may be quantised by a {SIDECAR}, but {cause}. {way_out or 'A local copy makes no request'}"
        ) from error
    return None if path is None else _parsed(path)


def _beside(target: str, file: str) -> Any:
    """The contents of a local file of the checkpoint, or None. Beside `NAME_config.json` it has the same prefix."""
    config = _local_config(target)
    path = config.with_name(config.name.removesuffix(_CONFIG) + file)
    return _parsed(path) if config.name.endswith(_CONFIG) and path.exists() else None


def find_scheme(location: Location, fields: dict[str, Any]) -> Scheme | None:
    """None if the checkpoint is not quantised."""
    if location.is_on_hub:
        return read_scheme(fields, _sidecar_from_hub(location) if reads_sidecar(fields) else None)
    for file, method in _OLDER_SIDECARS.items():
        if not states_scheme(fields) and (found := _beside(location.target, file)) is not None:
            older = Fields(file, found).values
            if _OF_ONNX_COPIES.isdisjoint(older):
                fields = fields | {"quantization_config": {"quant_method": method} | older}
    return read_scheme(fields, _beside(location.target, SIDECAR) if reads_sidecar(fields) else None)


def read_sidecars(location: Location, fields: dict[str, Any]) -> list[Any]:
    """All that `find_scheme` may read beside the fields, or why it cannot."""
    try:
        if location.is_on_hub:
            return [_sidecar_from_hub(location) if reads_sidecar(fields) else None]
    except InputError as error:
        return [str(error)]
    found = []
    for file in (*_OLDER_SIDECARS, SIDECAR):
        try:
            found.append(_beside(location.target, file))
        except InputError as error:
            found.append(str(error))
    return found


def left_out(error: InputError, settings: Settings) -> str:
    """The warning for a scheme that cannot be applied, if the settings replace its types. Otherwise it is an error."""
    if not (settings.weights or (settings.train and not settings.lora)):
        raise InputError(f"{error}. --weights gives all matrices one type instead") from error
    return f"The checkpoint's quantisation is left out. {error}."
