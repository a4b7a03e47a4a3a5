"""Nature's best responses: the worst kernel of a set, against a policy and some values."""
