"""Where bags come from, on the host: folders of images, arrays and tables."""
