"""A language model on an OpenAI-compatible server."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import openai

from solbound.errors import InputError
from solbound.translation.chat import Message, Reply, cut_off

_MAX_TOKENS = 4096
_RETRIES = 2
# Hiding a placeholder, such as the "-" or "EMPTY" that local servers take, would garble replies.
_SHORTEST_SECRET = 8
_LONGEST_QUOTE = 300
# The parameters that a request can do without, and how a server's complaint names each.
_OPTIONAL = {
    "grammar": r"\bgrammar\b",
    "structured_outputs": r"\bstructured.outputs?\b",
    "temperature": r"\btemperature\b",
    "seed": r"\b(?:random_)?seed\b",
}
_UNKNOWN = r"unsupported|not supported|unknown|unrecogni[sz]ed|unexpected|not (?:permitted|allowed)|deprecated|instead"


def _error_text(body: object) -> str:
    """The text of an error, without the request that a validator may quote in it."""
    if isinstance(body, dict):
        return " ".join(_error_text(value) for key, value in body.items() if key != "input")
    return " ".join(map(_error_text, body)) if isinstance(body, list) else str(body)


def _refused_parameters(body: object, sent: set[str]) -> set[str]:
    said = _error_text(body).lower()
    blamed = body.get("param") if isinstance(body, dict) else None
    naming = blamed if isinstance(blamed, str) and blamed in sent else said
    refused = {name for name, pattern in _OPTIONAL.items() if name in sent and re.search(pattern, naming)}
    if not refused and re.search(_OPTIONAL["grammar"], naming):
        refused = {"structured_outputs"} & sent
    # A limit that is too large is no reason to send it by another name.
    if "max_tokens" in sent and "max_tokens" in naming and re.search(_UNKNOWN, said):
        refused.add("max_tokens")
    return refused


class Server:
    def __init__(self, endpoint: str, model: str | None, timeout: float, max_tokens: int | None) -> None:
        try:
            url = urlsplit(endpoint.strip())
            usable = (
                url.scheme in ("http", "https") and url.hostname and url.port != 0 and endpoint.strip().isprintable()
            )
        except ValueError:
            usable = False
        if not usable:
            raise InputError("--endpoint or OPENAI_BASE_URL must be a URL like http://localhost:8080/v1")
        key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError("OPENAI_API_KEY holds a character that no key has; set it again")
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        # Any part of a URL but its host may hold a key.
        self._place = f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
        steps = [step for step in url.path.split("/") if not step.isalpha()]
        parts = [url.username or "", url.password or "", *steps, *(value or name for name, value in query.items())]
        forms = {form for part in (key, *parts) for form in (part, unquote(part), quote(part, safe=""))}
        self._secrets = sorted((form for form in forms if len(form) >= _SHORTEST_SECRET), key=len, reverse=True)
        self._has_key, self._timeout, self._max_tokens = bool(key), timeout, max_tokens or _MAX_TOKENS
        self._refused: set[str] = set()
        self._client = openai.OpenAI(
            base_url=url._replace(query="", fragment="").geturl(),
            api_key=key or "none",
            default_query=query,
            timeout=timeout,
            max_retries=_RETRIES,
            # A redirect would take the source to a place that the user did not name.
            http_client=openai.DefaultHttpxClient(follow_redirects=False),
        )
        self._model = model or ""
        self._model = self._model or self._only_model()
        self.name = self._hidden(self._model)

    def write(self, messages: list[Message], grammar: str, temperature: float, seed: int) -> Reply:
        # llama.cpp reads the first form of the grammar and vLLM the second. Hosted services reject both, and some of
        # their models the sampling too.
        optional = {
            "grammar": grammar,
            "structured_outputs": {"grammar": grammar},
            "temperature": temperature,
            "seed": seed,
        }
        chat: list[Any] = [each._asdict() for each in messages]
        with self._explained():
            while True:
                # The older name comes first: a server that does not know the newer one may ignore it.
                limit = "max_completion_tokens" if "max_tokens" in self._refused else "max_tokens"
                sent = {name: value for name, value in optional.items() if name not in self._refused}
                sent[limit] = self._max_tokens
                try:
                    answer = self._client.chat.completions.create(model=self._model, messages=chat, extra_body=sent)
                    break
                except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
                    if not (refused := _refused_parameters(error.body, set(sent))):
                        raise
                    self._refused |= refused
            choice = answer.choices[0]
            if choice.message.refusal or choice.finish_reason == "content_filter":
                return Reply("", f"the model refused: {self._quoted(choice.message.refusal or 'content filter')}")
            if choice.finish_reason == "length":
                return cut_off(self._max_tokens)
            return Reply(self._hidden(choice.message.content or ""))

    def _only_model(self) -> str:
        with self._explained():
            names = [str(each.id) for each in self._client.models.list().data]
        if len(names) != 1:
            raise InputError(
                f"name a model with --model; {self._place} has: {self._quoted(', '.join(names) or 'none')}"
            )
        return names[0]

    def _hidden(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text

    def _quoted(self, said: object) -> str:
        """The server's words. Some give the two ends of a key, with stars between."""
        text = re.sub(r"\S{0,200}\*{3}\S*", "***", self._hidden(str(said))[: 4 * _LONGEST_QUOTE])
        return " ".join(text.split())[:_LONGEST_QUOTE]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """The library's exceptions hold the request and its key, so none is passed on. Its transport logs the URL."""

        def silent(_: logging.LogRecord) -> bool:
            return False

        loggers = [logging.getLogger(name) for name in ("httpx", "httpx2")]
        for logger in loggers:
            logger.addFilter(silent)
        try:
            yield
        except openai.APITimeoutError:
            raise InputError(f"{self._place} did not answer within {self._timeout:g} s; raise --timeout") from None
        except openai.APIConnectionError:
            raise InputError(f"cannot connect to {self._place}; is the server running there?") from None
        except openai.APIStatusError as error:
            raise InputError(f"{self._place} {self._meaning(error)}") from None
        except (openai.OpenAIError, AttributeError, LookupError, TypeError, ValueError):
            # The library does not validate what it receives.
            raise InputError(f"{self._place} does not answer as an OpenAI-compatible server; check the URL") from None
        finally:
            for logger in loggers:
                logger.removeFilter(silent)

    def _meaning(self, error: openai.APIStatusError) -> str:
        status = error.status_code
        said = self._quoted(error.body.get("message", error.body) if isinstance(error.body, dict) else error.body or "")
        if status == 401:
            return "rejected the key; check OPENAI_API_KEY" if self._has_key else "needs a key; set OPENAI_API_KEY"
        if status == 403:
            return f"denied access ({said}); check what the key in OPENAI_API_KEY may use"
        if status == 404 and "model" in said.lower() and self._model:
            return f"has no model '{self._hidden(self._model)}' ({said}); check --model"
        if status == 404:
            return "has nothing at that path; the URL usually ends in /v1"
        if status == 429:
            return f"is at its rate limit or quota, after {_RETRIES + 1} tries ({said}); try again later"
        if status < 400:
            return "redirects the request, which is not followed; give the final URL"
        return f"{'failed' if status >= 500 else 'rejected the request'} with status {status}: {said}"
