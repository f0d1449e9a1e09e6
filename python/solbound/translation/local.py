"""A small open model, run in this process."""

import inspect
import time
from pathlib import Path
from typing import Any

import llguidance
import llguidance.hf
import torch
import transformers
from transformers.cache_utils import LinearAttentionCacheLayerMixin

from solbound.errors import InputError
from solbound.translation.chat import Message, Reply, cut_off

# Made for code, under Apache 2.0, and 3 GB.
DEFAULT = "Qwen/Qwen2.5-Coder-1.5B-Instruct"
_MAX_TOKENS = 1024


def _is_recurrent(model: Any) -> bool:
    """Such a state cannot be cut back to the start that two prompts share."""
    layers = transformers.DynamicCache(config=model.config).layers
    has_state = any(isinstance(each, LinearAttentionCacheLayerMixin) for each in layers)
    return has_state or not model._supports_default_dynamic_cache()


class LocalModel:
    def __init__(self, place: str, timeout: float, max_tokens: int | None) -> None:
        self.name = place or DEFAULT
        self._timeout, self._max_tokens = timeout, max_tokens or _MAX_TOKENS
        where = str(Path(self.name).expanduser())
        try:
            tokenizers: Any = transformers.AutoTokenizer
            self._tokenizer = tokenizers.from_pretrained(where, trust_remote_code=False)
            self._model: Any = transformers.AutoModelForCausalLM.from_pretrained(
                where,
                # Most processors would emulate half precision.
                dtype="auto" if torch.cuda.is_available() else torch.float32,
                trust_remote_code=False,
                use_safetensors=True,
            )
        except (OSError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"cannot load the model {self.name}: {cause}\nName another with --model local:ORG/NAME or local:FOLDER"
            ) from None
        if not self._tokenizer.chat_template:
            raise InputError(f"{self.name} has no chat template; name an instruction-tuned model")
        if _is_recurrent(self._model):
            raise InputError(f"{self.name} has recurrent layers, which --model local does not run; use --endpoint")
        self._model.to("cuda" if torch.cuda.is_available() else "cpu")
        self._config = self._model.config.get_text_config()
        self._vocabulary = llguidance.hf.from_tokenizer(self._tokenizer, n_vocab=self._config.vocab_size)
        # Prompts share their beginnings, so the keys and values of the last one are kept.
        self._cache = transformers.DynamicCache()
        self._cached: list[int] = []
        # transformers renamed the argument within version 5.
        is_renamed = "cache" in inspect.signature(self._model.forward).parameters
        self._arguments = {"cache" if is_renamed else "past_key_values": self._cache, "use_cache": True}

    @torch.inference_mode()
    def write(self, messages: list[Message], grammar: str, temperature: float, seed: int) -> Reply:
        chat = [each._asdict() for each in messages]
        prompt = self._tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
        room = getattr(self._config, "max_position_embeddings", 2**31) - len(prompt)
        if room <= 0:
            raise InputError(f"the prompt has {len(prompt):,} tokens, which is more than {self.name} can read")
        matcher = llguidance.LLMatcher(self._vocabulary, llguidance.grammar_from("gbnf", grammar), log_level=0)
        draws = torch.Generator().manual_seed(seed)
        deadline = time.monotonic() + self._timeout
        written: list[int] = []
        while len(written) < min(self._max_tokens, room):
            if time.monotonic() > deadline:
                raise InputError(f"{self.name} did not answer within {self._timeout:g} s; raise --timeout")
            allowed = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8) > 0
            if matcher.is_error():
                raise InputError(f"{self.name} cannot be held to Loop IR's grammar: {matcher.get_error()[:200]}")
            logits = self._logits(prompt + written).masked_fill(~allowed, -torch.inf)
            chances = (logits / temperature).softmax(0) if temperature else None
            token = int(logits.argmax() if chances is None else torch.multinomial(chances, 1, generator=draws))
            if token == self._vocabulary.eos_token:
                return Reply(self._vocabulary.decode_str(written))
            matcher.consume_token(token)
            written.append(token)
        return cut_off(self._max_tokens)

    def _logits(self, tokens: list[int]) -> torch.Tensor:
        """Of the token after these."""
        pairs = zip(self._cached, tokens[:-1], strict=False)
        shared = next(
            (at for at, (old, new) in enumerate(pairs) if old != new), min(len(self._cached), len(tokens) - 1)
        )
        if shared < len(self._cached):
            self._cache.crop(shared - len(self._cached))
        fresh = torch.tensor([tokens[shared:]], device=self._model.device)
        logits: torch.Tensor = self._model(fresh, logits_to_keep=1, **self._arguments).logits
        self._cached = tokens
        return logits[0, -1].float().cpu()
