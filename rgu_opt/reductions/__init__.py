"""Turn a model into one that the solvers take, and their answers back."""
