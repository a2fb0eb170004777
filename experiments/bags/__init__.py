"""Bags that are not images."""
