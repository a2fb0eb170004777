"""Teaches a network what a run knows, and makes a run of it."""
