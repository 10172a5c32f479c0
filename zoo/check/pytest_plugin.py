"""`pytest --check-gradients`. pytest loads this module in every run, so it imports nothing more."""

from typing import Any


def pytest_addoption(parser: Any) -> None:
    parser.addoption(
        "--check-gradients",
        action="store_true",
        help="check each hand-written derivative that the tests call, on the inputs that they pass",
    )


def pytest_configure(config: Any) -> None:
    if config.getoption("check_gradients"):
        from zoo.check.libraries.suites import SuiteCheck

        config.pluginmanager.register(SuiteCheck())
