"""Backbones: functions from a tile of an image to a grid of tokens, on any even grid over it."""

PATCH = 14  # a tile's sides are multiples of this many pixels
