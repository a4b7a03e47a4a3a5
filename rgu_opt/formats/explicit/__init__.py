"""The explicit model files of probabilistic model checkers."""
