"""One declaration of each option drives Python, the command, TOML and the estimators."""

import re
from pathlib import Path

import pytest

import zoo
from zoo.config import COMMON_OPTIONS, OPTIONS, Config, Keywords, Prediction
from zoo.config.spelling import flag, spelled
from zoo.sklearn import ZooClassifier


def test_every_option_is_in_the_command_the_estimators_and_the_docs(cli):
    helps = {command: cli(command, "--help-all").out for command in ("train", "sweep", "predict")}
    docs = "".join(page.read_text() for page in (Path(__file__).parents[1] / "docs").glob("*.md"))
    for name in OPTIONS:
        command = "predict" if name in Prediction.__annotations__ else "sweep"
        assert flag(name) in helps[command] and re.search(f"--(no-)?{flag(name)[2:]}\\b", docs)
        assert name not in Keywords.__annotations__ or flag(name) in helps["train"]
    parameters = set(ZooClassifier().get_params()) - {"random_state"}
    assert parameters == set(Config.__annotations__) - {"seed", "features", "conv", "augment"}


def test_help_shows_only_the_common_options_that_the_command_has(cli):
    def listed(*arguments):
        flags = re.findall(r"^  --([\w-]+)", cli(*arguments).out, re.MULTILINE)
        return {name.replace("-", "_") for name in flags} & OPTIONS.keys()

    assert set(COMMON_OPTIONS) < OPTIONS.keys()
    for command in ("train", "sweep", "predict", "evaluate", "describe"):
        assert listed(command, "--help") == listed(command, "--help-all") & set(COMMON_OPTIONS)
    assert {"target", "lr", "out"} < listed("train", "--help")
    assert not {"hidden", "recipe"} & listed("trace", "--help-all")


def test_a_toml_file_trains_what_the_options_and_the_keywords_do(cli, tmp_path):
    (tmp_path / "train.toml").write_text("""
        data = "iris"
        hidden = [3, 2]
        activation = ["relu", "tanh"]
        class-weight = {setosa = 2}
        drop = ["sepal width (cm)"]
        scale = false
        steps = 99
    """)
    from_file = ["--config", tmp_path / "train.toml", "--steps", 5]
    typed = ["iris", "--hidden", "3,2", "--activation", "relu,tanh", "--class-weight", "setosa=2"]
    typed += ["--drop", "sepal width (cm)", "--no-scale", "--steps", 5]
    keywords = {"hidden": [3, 2], "activation": ["relu", "tanh"], "class_weight": {"setosa": 2}}
    run = zoo.train("iris", drop="sepal width (cm)", scale=False, steps=5, **keywords)
    for number, options in enumerate([from_file, typed]):
        report = cli("train", *options, "--out", tmp_path / str(number), "--json").json
        assert report["train"]["cost"] == run.scores["train"]["cost"]


@pytest.mark.parametrize(
    ("typed", "suggested"),
    [
        ("epoch", "epochs"),
        ("optimiser", "optimizer"),
        ("hiddne", "hidden"),
        ("batch", None),
        ("dropouts", "dropout"),
        ("l1", None),
        ("seeds", None),
        ("layer_norm", None),
        ("class_weights", "class_weight"),
        ("weight", "weight_decay"),
    ],
)
def test_only_a_typo_gets_a_suggestion(cli, typed, suggested):
    printed = cli("train", "iris", flag(typed), "1", "--out", "unused").err
    assert re.findall("Did you mean '(.*)'", printed) == ([flag(suggested)] if suggested else [])
    with pytest.raises(zoo.InputError, match="Unknown option") as error:
        zoo.train("iris", **{typed: 1})
    assert re.findall("Did you mean '(.*)'", str(error.value)) == [suggested] * bool(suggested)


def test_messages_name_options_as_the_caller_writes_them(cli):
    options = ["--recipe", "textbook", "--keep", "best", "--out", "unused"]
    assert "Add --validation 0.2." in cli("train", "iris", *options).err
    with pytest.raises(zoo.InputError, match=r"Add validation=0\.2\.$"):
        zoo.train("iris", recipe="textbook", keep="best")


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("Use --lr 1e-05 --steps 1000.", "Use lr=1e-05, steps=1000."),
        ("Give --no-header to number them", "Give header=False to number them"),
        ("with --drop 'zip code'.", "with drop='zip code'."),
        ("--folds makes its own", "`folds` makes its own"),
        ("Use --model softmax or one-vs-all", "Use model='softmax' or one-vs-all"),
        (
            "The cell '--lr 1' of a--out.csv; pip --extra",
            "The cell '--lr 1' of a--out.csv; pip --extra",
        ),
    ],
)
def test_spelling(written, expected):
    assert spelled(written) == expected == spelled(expected)


def test_numbers_in_a_list_of_a_toml_file_add_up_like_names(cli, tmp_path):
    (tmp_path / "t.csv").write_text("a,y\n" + "".join(f"{i % 7}.5,{i % 3}\n" for i in range(30)))
    (tmp_path / "t.toml").write_text("missing = [0.5, 1.5]\njson = true\nsteps = 2\nhidden = 2")
    options = ["--config", tmp_path / "t.toml", "--target", "y", "--out", tmp_path / "out"]
    assert "missing" in cli("sweep", tmp_path / "t.csv", *options).json["model"]["columns"]["a"]
