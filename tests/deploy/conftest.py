import contextlib
import shutil
import tempfile
from pathlib import Path

import pytest

from support.machine import Machine
from support.roots import built
from support.site import Site


@pytest.fixture
def machine(cleanup):
    built("gdrd_*.deb")
    return Machine(cleanup)


@pytest.fixture(scope="session")
def site():
    built("gdrd_*.deb")
    with contextlib.ExitStack() as cleanup:
        folder = Path(tempfile.mkdtemp(prefix="gdrd-"))
        folder.chmod(0o755)
        cleanup.callback(shutil.rmtree, folder)
        yield Site(cleanup, folder)
