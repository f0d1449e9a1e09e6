"""Speed-of-light bounds for deep-learning workloads: the least time that any implementation could take."""

import os

import lazy_loader

# These libraries report on their use unless they are told not to before they start, which a target may make them do.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# Each name in `__init__.pyi` is imported on first use, so that help and completion start at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
