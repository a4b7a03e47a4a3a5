"""How a run's payments add up to one number. One criterion per file."""
