import gc
import os
import shutil
import signal
import tempfile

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


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """A root agent's pods run as other users, to whom pytest keeps closing its usual folder."""
    if os.geteuid() == 0 and not config.option.basetemp:
        config.option.basetemp = folder = tempfile.mkdtemp(prefix="podyard-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_collection_finish():
    """Spare the garbage collector from walking every imported module again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def _heed_interrupts():
    """A shell starts background commands with SIGINT ignored, and their children inherit that."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _let_pods_in(tmp_path_factory):
    if os.geteuid() == 0:
        base = tmp_path_factory.getbasetemp()
        # Under xdist, a worker's folder lies inside the run's.
        for folder in (base, base.parent) if "PYTEST_XDIST_WORKER" in os.environ else (base,):
            folder.chmod(0o711)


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
