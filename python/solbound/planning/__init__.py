"""Which hardware, and how much of it. docs/planning.md defines the figures."""

from solbound.planning.arrays import sweep_hardware
from solbound.planning.comparison import Comparison, compare
from solbound.planning.grid import Grid, sweep
from solbound.planning.provisioning import Provision, provision

__all__ = ["Comparison", "Grid", "Provision", "compare", "provision", "sweep", "sweep_hardware"]
