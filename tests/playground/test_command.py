import socket
import sys

import pytest


def test_without_bokeh_the_error_names_the_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "bokeh", None)
    outcome = cli("playground")
    assert outcome.status == 2
    assert 'pip install ".[playground]"' in outcome.err


def test_a_port_out_of_range_is_refused(cli):
    assert "between 0 and 65535" in cli("playground", "--port", 70000).err


@pytest.mark.slow
def test_a_busy_port_is_reported(cli):
    pytest.importorskip("bokeh")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        outcome = cli("playground", "--port", port)
    assert outcome.status == 2
    assert f"Cannot use port {port}" in outcome.err
