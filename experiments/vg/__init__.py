"""Vijayanarasimhan and Grauman's experiments."""
