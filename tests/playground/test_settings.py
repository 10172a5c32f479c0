import re
from importlib.resources import files
from urllib.parse import parse_qsl

import pytest

from zoo import InputError
from zoo.playground.settings import CHOICES, Settings, parse_settings


def test_every_choice_survives_the_url():
    changes = [{name: value} for name, values in CHOICES.items() for value in values]
    for change in [*changes, {"hidden": ()}, {"hidden": (8, 1, 2, 3, 4, 5)}]:
        settings = Settings(**change)
        assert parse_settings(settings.as_text()) == settings


def test_widths_may_be_separated_by_spaces():
    assert parse_settings({"hidden": " 8, 2 4,"}).hidden == (8, 2, 4)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        *(({"hidden": text}, "1 to 8 units") for text in ("9", "0", "-1", "2.5", "²", "1," * 7)),
        ({"hidden": "9" * 10_000}, "1 to 8 units"),
        ({"learning_rate": "nan"}, "Unknown learning_rate 'nan'"),
        ({"speed": "1000000"}, "Unknown speed"),
        ({"data": "points.csv"}, "Unknown data"),  # a link must never name a file
        ({"optimiser": "adam"}, "Did you mean 'optimizer'"),
        ({"hidden": "", "mistake": "flip the derivative's sign"}, "needs a hidden layer"),
    ],
)
def test_bad_settings_are_refused(texts, message):
    with pytest.raises(InputError, match=message):
        parse_settings(texts)


def test_the_lessons_are_valid_links():
    page = (files("zoo.playground") / "page.html").read_text("utf-8")
    queries = re.findall(r'href="\?([^"]*)"', page)
    lessons = {parse_settings(dict(parse_qsl(query, keep_blank_values=True))) for query in queries}
    assert len(lessons - {Settings()}) == 5
