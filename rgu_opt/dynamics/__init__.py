"""A model from a function that says what one step does."""
