"""Measurements of real runs."""
