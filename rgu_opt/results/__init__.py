"""The result type and its views. Nothing here solves anything."""
