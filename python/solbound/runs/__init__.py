"""Real runs: timings, traces, power logs and saved results."""
