from fractions import Fraction

import numpy as np
import pytest

from rgu_opt.checker.arithmetic import crossing, rational


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_exact_keys_that_round_to_one_double_are_told_apart(order):
    keys = np.array([Fraction(10**19), Fraction(10**19 + 1)])[order]
    masses, budget = rational([0.5, 0.5]), rational([1e-10])
    assert crossing(keys, masses, np.array([0, 2]), budget, 0 * budget) == [10**19 + 1]
