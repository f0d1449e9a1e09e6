"""What a capture changes in transformers, if the model uses it: no weights are loaded, and masks stay constants."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any
from unittest.mock import patch

import torch

from solbound.capture.pytorch.recorder import Recorder
from solbound.capture.pytorch.replay import depends_on_data

_OWN_EXPERTS = {
    "dbrx": {"DbrxExperts": "dbrx_experts"},
    "jetmoe": {"JetMoeTopKGating": "jetmoe_gating", "JetMoeParallelExperts": "jetmoe_experts"},
    "llama4": {"Llama4TextMoe": "llama4_mixture"},
}
"""By model, the classes that do not use the registry of experts, and what replaces their `forward`."""


def from_config(model_class: Any, config: Any, dtype: torch.dtype | str | None = None, **options: Any) -> Any:
    """The model as `from_pretrained` would give it. Real weights are drawn at random, and fake ones left alone."""
    from transformers.initialization import no_init_weights

    dtype = (config.dtype if dtype == "auto" else dtype) or config.dtype or torch.float32
    with no_init_weights() if torch._guards.active_fake_mode() else nullcontext():
        model = model_class._from_config(config, dtype=dtype, **options)
    model.tie_weights()
    return model.eval()


def _experts(name: str) -> Any:
    return getattr(import_module("solbound.capture.pytorch.experts"), name)


class _Patcher:
    """Patches modules that are loaded, and as a finder of modules, those that get loaded."""

    def __init__(self, recorder: Recorder, stack: ExitStack) -> None:
        self._recorder = recorder
        self._stack = stack
        self.patches: dict[str, Callable[[ModuleType], None]] = {
            "transformers.modeling_utils": self._load_no_weights,
            "transformers.utils.import_utils": self._show_constants,
            "transformers.integrations.moe": self._route_registered,
            **{f"transformers.models.{name}.modeling_{name}": self._route_own for name in _OWN_EXPERTS},
        }

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in self.patches else None
        if spec is not None and (loader := spec.loader) is not None:
            execute = loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                self.patches[name](module)

            self._set(loader, "exec_module", execute_and_patch)
        return spec

    def _set(self, owner: Any, name: str, value: Any) -> None:
        self._stack.enter_context(patch.object(owner, name, value))

    def _load_no_weights(self, module: ModuleType) -> None:
        def from_pretrained(model_class: Any, name: Any, /, *_args: Any, config: Any = None, **options: Any) -> Any:
            if not hasattr(config, "model_type"):
                config, options = model_class.config_class.from_pretrained(
                    config or name, return_unused_kwargs=True, **options
                )
            if options.get("quantization_config") or getattr(config, "quantization_config", None):
                self._recorder.notes[f"{name} is quantised, but is built in floating point; set --weights."] = None
            attention = {"attn_implementation": "eager"} if options.get("attn_implementation") == "eager" else {}
            if config._attn_implementation not in (None, "eager"):
                config._attn_implementation = None
            return from_config(model_class, config, options.get("dtype") or options.get("torch_dtype"), **attention)

        self._set(module.PreTrainedModel, "from_pretrained", classmethod(from_pretrained))

    def _show_constants(self, module: ModuleType) -> None:
        """transformers does not look at the values of fake tensors, and so builds masks for the worst case."""

        def is_unknown(tensor: Any) -> bool:
            if not isinstance(tensor, torch._subclasses.FakeTensor):
                return False
            return tensor.is_floating_point() or depends_on_data(self._recorder.tape.ref(tensor).storage)

        self._set(module, "is_fake_tensor", is_unknown)

    def _route_registered(self, module: ModuleType) -> None:
        self._set(module.ALL_EXPERTS_FUNCTIONS, "get_interface", lambda *_: _experts("registered_experts"))

    def _route_own(self, module: ModuleType) -> None:
        for name, replacement in _OWN_EXPERTS[module.__name__.split(".")[2]].items():
            self._set(getattr(module, name), "forward", _experts(replacement))


@contextmanager
def adapting_transformers(recorder: Recorder) -> Iterator[None]:
    with ExitStack() as stack:
        patcher = _Patcher(recorder, stack)
        for name, apply in patcher.patches.items():
            if name in sys.modules:
                apply(sys.modules[name])
        sys.meta_path.insert(0, patcher)
        stack.callback(sys.meta_path.remove, patcher)
        yield
