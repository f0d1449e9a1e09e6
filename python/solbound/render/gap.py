"""The causes of a gap, for `schemas`."""

from solbound.views.words import CAUSES

__all__ = ["CAUSES"]
