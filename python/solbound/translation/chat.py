"""What translation needs of a language model."""

from typing import Literal, NamedTuple, Protocol


class Message(NamedTuple):
    role: Literal["system", "user", "assistant"]
    content: str


class Reply(NamedTuple):
    text: str
    fault: str | None = None
    """Why it is no answer: the model refused, or was cut off."""


class LanguageModel(Protocol):
    name: str

    def write(self, messages: list[Message], grammar: str, temperature: float, seed: int) -> Reply:
        """The next message. `grammar` is GBNF, and is followed where that can be had."""


def cut_off(tokens: int) -> Reply:
    return Reply("", f"the reply was cut off at its limit of {tokens} tokens, or by the model's context")
