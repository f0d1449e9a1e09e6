"""What translation needs of a language model, and the choice of one."""

import os
from typing import Literal, NamedTuple, Protocol

from solbound.errors import InputError, require


class Message(NamedTuple):
    role: Literal["system", "user", "assistant"]
    content: str


class Reply(NamedTuple):
    text: str
    fault: str | None = None
    """Why it is no answer: the model refused, or was cut off."""


class Writer(Protocol):
    """A language model."""

    name: str

    def write(self, messages: list[Message], grammar: str, temperature: float, seed: int) -> Reply:
        """The next message. `grammar` is GBNF, and is followed where that can be had."""


def cut_off(tokens: int) -> Reply:
    return Reply("", f"the reply was cut off at its limit of {tokens} tokens, or by the model's context")


def open_writer(endpoint: str | None, model: str | None, timeout: float, max_tokens: int | None) -> Writer:
    """The model that the user named. There is no default, as the source is sent to it."""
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
