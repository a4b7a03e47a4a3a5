"""Branch and bound over scenario relaxations. See docs/methods.md."""
