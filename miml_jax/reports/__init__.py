"""Scores, predicted masks, tables and pages."""
