"""Shen and Fan's experiments."""
