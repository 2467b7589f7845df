import pytest
from hypothesis import HealthCheck, settings

from tests.support.processes import Site

pytest_plugins = ["tests.support.postgres"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def site(tmp_path):
    """Nothing runs yet: call `site.serve()`."""
    site = Site(tmp_path)
    yield site
    site.close()


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    """A running server for all the tests of a module that do not disturb each other."""
    site = Site(tmp_path_factory.mktemp("site"))
    try:
        site.serve()
        yield site
    finally:
        site.close()
