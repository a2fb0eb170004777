"""The check: points at known odds, which say how good a pool's masks are."""
