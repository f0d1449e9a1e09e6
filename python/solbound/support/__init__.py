"""Files, signals and the machine."""
