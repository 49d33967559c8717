"""Random programs against NumPy. `python -m runtime_tests.hunt` is the long mode."""

from hypothesis import HealthCheck, given, settings

from runtime_tests.hunt import check, programs


@settings(max_examples=12, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(programs())
def test_every_pipeline_gives_numpys_result(program):
    check(program)
