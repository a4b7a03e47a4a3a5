"""Best responses of the built-in sets, as compiled sweeps over the states."""
