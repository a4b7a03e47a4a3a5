"""Ambiguity sets: one file per set, behind the interface in `base`."""
