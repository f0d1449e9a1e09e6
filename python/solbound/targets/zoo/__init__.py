"""Workloads that are named or described, not written by the user."""
