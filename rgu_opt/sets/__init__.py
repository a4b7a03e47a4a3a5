"""The ambiguity sets that users declare. Each one builds its oracle on a model."""
