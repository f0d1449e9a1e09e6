"""The fields of a configuration, from a file or from the Hugging Face Hub."""

from pathlib import Path
from typing import Any

from solbound.errors import InputError, read_text
from solbound.structured import parse_json

_WAY_OUT = "or give the path of a copy of its config.json"


def _downloaded(name: str) -> Path:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(name, "config.json"))
    except errors.HFValidationError as error:
        raise InputError(f"'{name}' is not the name of a model; write hf:ORG/NAME, {_WAY_OUT}") from error
    except errors.GatedRepoError as error:
        raise InputError(f"{name} is gated: accept its terms on the Hub and run `hf auth login`, {_WAY_OUT}") from error
    except errors.RepositoryNotFoundError as error:
        raise InputError(
            f"the Hub has no model {name}: check the name, run `hf auth login` if it is private, {_WAY_OUT}"
        ) from error
    except (errors.HfHubHTTPError, errors.EntryNotFoundError, OSError) as error:
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if response is None:
            raise InputError(
                f"the Hub cannot be reached, and {name} is not in its cache: check the network and HF_HUB_OFFLINE, "
                + _WAY_OUT
            ) from error
        raise InputError(
            f"the Hub gives no config.json for {name} (status {response.status_code}): check the name and your access, "
            + _WAY_OUT
        ) from error


def read_fields(target: str) -> dict[str, Any]:
    path = _downloaded(target.removeprefix("hf:")) if target.startswith("hf:") else Path(target)
    path = path / "config.json" if path.is_dir() else path
    text = read_text(path)
    try:
        fields = parse_json(text)
    except InputError as error:
        raise InputError(f"{path}: {error}; fetch or save it again") from error
    if not isinstance(fields, dict) or not isinstance(fields.get("model_type"), str):
        raise InputError(f'{target} is not a transformers configuration: it has no "model_type", such as "llama"')
    return fields
