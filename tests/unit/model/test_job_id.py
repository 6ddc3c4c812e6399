import pytest

from cputally.model.job_id import id_of_component, is_array_of, is_named


@pytest.mark.parametrize(
    ("asked", "jobid", "array_id", "named", "as_array"),
    [
        ("16_1", "17", "16_1", True, False),
        ("16_1", "27", "16_11", False, False),
        ("16", "17", "16_1", True, True),
        ("17", "17", "16_1", True, False),
        ("16", "160", None, False, False),
        ("500", "500.head", None, True, False),
        ("500.head.example.org", "500.head", None, True, False),
        ("500.other", "500.head", None, False, False),
        ("501[3]", "501[3].head", "501[3]", True, False),
        ("501[3]", "501[30].head", None, False, False),
        ("501[]", "501[3].head", None, True, True),
        ("501", "501.1", None, False, False),
        ("a b", "a b", None, True, False),
    ],
)
def test_which_jobs_an_id_names(asked, jobid, array_id, named, as_array):
    assert is_named(asked, jobid, array_id) == named
    assert is_array_of(asked, jobid, array_id) == as_array


def test_a_component_of_a_heterogeneous_job():
    assert (id_of_component("123+1"), id_of_component("123")) == ("124", None)
