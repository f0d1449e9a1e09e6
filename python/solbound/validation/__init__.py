"""Runs Loop IR beside what it stands for: a captured model, or the source that a person or a language model rewrote."""
