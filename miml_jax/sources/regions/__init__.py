"""Images as bags of regions, which is how the papers describe them."""
