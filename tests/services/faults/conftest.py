import pytest

pytest.register_assert_rewrite("races", "scenarios", "victim")


@pytest.fixture(scope="session")
def stage(tmp_path_factory):
    from scenarios import Stage

    return Stage(tmp_path_factory.mktemp("stage"))
