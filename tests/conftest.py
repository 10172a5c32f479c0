import json
import os
from dataclasses import dataclass
from pathlib import Path

import hypothesis
import jax
import pytest

from zoo.cli.main import main

# Two devices, so that every sweep is really spread; no silent broadcasting between ranks.
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_numpy_rank_promotion", "raise")
# A GPU would round the products of the references that the tests compare with.
jax.config.update("jax_default_matmul_precision", "highest")
# A command that runs in this process would turn it on for every later test, and slow them all.
jax.config.update("jax_enable_compilation_cache", False)

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="module")
def few_compiled_programs():
    """Each compiled program maps memory, and Linux aborts a process at 65,530 mappings."""
    yield
    if len(jax.local_devices()[0].client.live_executables()) > 500:
        jax.clear_caches()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "real_data" in item.fixturenames or item.path.parent.name == "experiments":
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests out of the user's own cache folder."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("ZOO_DATA"):
        pytest.skip("ZOO_DATA does not name a folder of the real data sets")
    return Path(os.environ["ZOO_DATA"])


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not strict JSON")

        return json.loads(self.out, parse_constant=refuse)


@pytest.fixture
def cli(capsys):
    """Runs `zoo` with the given arguments, in this process."""

    def run(*args):
        try:
            status = main([str(arg) for arg in args])
        except SystemExit as exit:
            status = exit.code
        return Outcome(status, *capsys.readouterr())

    return run
