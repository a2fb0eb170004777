"""What the seconds of an annotator buy."""
