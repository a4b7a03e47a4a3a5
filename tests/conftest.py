"""`make test` runs a part of each slow campaign. `.ci/run` runs the rest too, as `long` tests."""

import pytest

# Of each of these tests' cases, one in so many is quick.
SAMPLED = {
    "test_adaptive_soundness.py::test_no_claim_is_contradicted": 5,
    "test_class_soundness.py::test_no_claim_is_contradicted": 3,
    "test_shared_soundness.py::test_no_claim_is_contradicted": 3,
    "test_soundness.py::test_no_claim_is_contradicted": 2,
    "test_criteria_soundness.py::test_no_claim_is_contradicted": 2,
    "test_parameter_soundness.py::test_claims_hold_on_the_whole_box": 2,
    "test_coupled_bounds.py::test_no_vertex_passes_either_bound": 3,
    "test_campaign.py::test_answers_are_of_the_input": 2,
    "test_streamed.py::test_against_the_stored_model": 3,
    "test_backward_induction.py::test_settled_values_skip_the_earlier_periods": 3,
    "test_fuzz.py::test_only_our_error_comes_out": 5,
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for name, every in SAMPLED.items():
        cases = [item for item in items if item.nodeid.partition("[")[0].endswith(f"/{name}")]
        for place, item in enumerate(cases):
            if place % every:
                item.add_marker(pytest.mark.long)
