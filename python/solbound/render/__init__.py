"""Results as text. Each result is described once, as a `document`, which `terminal` and `markdown` both write."""
