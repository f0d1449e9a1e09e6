"""Opens the language model that the user named."""

import os

from solbound.errors import InputError, require
from solbound.translation.chat import LanguageModel


def open_language_model(
    endpoint: str | None, model: str | None, timeout: float, max_tokens: int | None
) -> LanguageModel:
    """There is no default, as the source is sent to it."""
    if model and model.partition(":")[0] == "local" and endpoint:
        raise InputError("--model local runs on this machine, so it does not go with --endpoint")
    model = model or os.environ.get("SOLBOUND_MODEL") or None
    if model and model.partition(":")[0] == "local" and not endpoint:
        for package in ("torch", "transformers", "llguidance"):
            require(package, "--model local", "local")
        from solbound.translation.local import LocalModel

        return LocalModel(model.partition(":")[2], timeout, max_tokens)
    if endpoint := endpoint or os.environ.get("OPENAI_BASE_URL"):
        require("openai", "--endpoint", "llm")
        from solbound.translation.client import Server

        return Server(endpoint, model, timeout, max_tokens)
    raise InputError(
        "translation sends the source to a language model, so name one:\n"
        "  --model local                                      a small model, run on this machine\n"
        "  --endpoint http://localhost:8080/v1                your own server: llama.cpp, vLLM or Ollama\n"
        "  --endpoint https://api.openai.com/v1 --model NAME  a hosted service, with its key in OPENAI_API_KEY\n"
        "OPENAI_BASE_URL and SOLBOUND_MODEL stand in for the two options"
    )
