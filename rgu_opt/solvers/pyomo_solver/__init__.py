"""The problem as an algebraic model, for general solvers."""
