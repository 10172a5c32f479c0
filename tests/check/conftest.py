from pathlib import Path

import pytest

COURSE = (Path(__file__).parent / "course.py.txt").read_text()


@pytest.fixture
def course():
    """Backprop in the style of the course, as text, with each `old: new` edit made once."""

    def edited(edits=None, hidden="relu", l2=0.0):
        source = COURSE.format(hidden=hidden, l2=l2)
        for old, new in (edits or {}).items():
            assert source.count(old) == 1, old
            source = source.replace(old, new)
        return source

    return edited


@pytest.fixture(autouse=True)
def no_hurry(monkeypatch):
    """What a search finds must not depend on how busy the machine is."""
    monkeypatch.setattr("zoo.check.program.functions._SECONDS", 300)
    monkeypatch.setattr("zoo.check.repair.diagnosis._SECONDS_OF_SEARCH", 200)
    monkeypatch.setattr("zoo.check.repair.screening._SECONDS", 20)
