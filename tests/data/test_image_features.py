"""Images get features that hold some signal, fitted on training rows and saved with the model."""

import shutil

import numpy as np
import pytest
from PIL import Image

import zoo
from zoo import InputError
from zoo.data.features import pretrained

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::zoo.ZooWarning")]

QUICK = {"hidden": 8, "epochs": 2}


def stripes(count, seed, side=20):
    """Across or down, at any phase: every pixel has the same mean in both classes."""
    random = np.random.default_rng(seed)
    y = np.arange(count) % 2
    waves = np.sin(
        random.uniform(1, 2, (count, 1)) * np.arange(side) + random.uniform(0, 7, (count, 1))
    )
    images = np.where(y[:, None, None], waves[:, :, None], waves[:, None, :])
    return (128 + 40 * images + random.normal(0, 15, images.shape)).astype(np.uint8), y


TRAIN, TEST = stripes(80, 0), stripes(100, 1)


def write(folder, name, side=20):
    for number, (image, label) in enumerate(zip(*stripes(8, 0, side), strict=True)):
        path = folder / name.format(["cat", "sea_lion"][label], number)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path, format="PNG")
    return folder


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stripes")
    return zoo.train(TRAIN, test=TEST, model="logistic", out=folder), folder


def test_a_linear_model_learns_from_patches_what_it_cannot_from_pixels(saved):
    pixels = zoo.train(TRAIN, test=TEST, model="logistic", features="pixels")
    assert saved[0].scores["test"]["accuracy"] > 0.95 > 0.7 > pixels.scores["test"]["accuracy"]


def test_fractions_of_white_get_the_same_features(saved):
    model = zoo.train((TRAIN[0] / 255, TRAIN[1]), model="logistic").model
    expected = saved[0].model.probabilities(TEST[0])
    np.testing.assert_allclose(model.probabilities(TEST[0] / 255), expected, atol=0.05)


def test_brightness_alone_can_be_learnt():
    y = np.arange(40) % 2
    x = np.broadcast_to((60 + 100 * y + np.arange(40))[:, None, None], (40, 20, 20))
    assert zoo.train((x, y), model="logistic").scores["validation"]["accuracy"] == 1


def test_an_image_is_predicted_the_same_alone_and_after_saving(saved):
    together, loaded = saved[0].model.probabilities(TEST[0]), zoo.load(saved[1])
    for row in (0, 21, 99):
        np.testing.assert_array_equal(loaded.probabilities(TEST[0][row]), together[[row]])


def test_held_out_images_leave_no_trace_in_the_features(saved):
    train, _ = zoo.split(zoo.read(TRAIN), 0.1, stratify=True)
    alone = zoo.train(train, model="logistic", validation=0, epochs=1).model
    np.testing.assert_array_equal(alone.encode(TEST[0]), saved[0].model.encode(TEST[0]))


def test_features_of_another_training_are_refused(saved, tmp_path):
    zoo.train(TEST, model="logistic", epochs=1, out=tmp_path)
    shutil.copy(saved[1] / "features.npz", tmp_path)
    with pytest.raises(InputError, match=r"features\.npz is missing, damaged or from another"):
        zoo.load(tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {"recipe": "textbook"},
        {"features": "pixels"},
        {"init": {"W1": np.zeros((1, 400)), "b1": np.zeros((1, 1))}},
    ],
)
def test_these_stay_on_pixels(options):
    assert zoo.train(TRAIN, model="logistic", steps=1, **options).model.net.sizes == (400, 1)


@pytest.mark.parametrize("data", ["iris", "flower", (TRAIN[0] - 500.0, TRAIN[1])])
def test_features_need_images(data):
    with pytest.raises(InputError, match="features='patches' needs images"):
        zoo.train(data, features="patches")


def test_the_worst_mistakes_are_drawn_first(saved):
    flipped = np.where(np.arange(100) < 3, 1 - TEST[1], TEST[1])
    run = zoo.train(TRAIN, test=(TEST[0], flipped), model="logistic")
    drawn = [ax for ax in run.plot_mistakes().axes if ax.images]
    worst = run.model.probabilities(TEST[0])[np.arange(100), flipped].argmin()
    assert len(drawn) == round(100 * (1 - run.scores["test"]["accuracy"]))
    assert drawn[0].get_title() == f"true: {flipped[worst]}\npredicted: {1 - flipped[worst]}"
    assert np.corrcoef(drawn[0].images[0].get_array().ravel(), TEST[0][worst].ravel())[0, 1] > 0.999
    assert (saved[1] / "mistakes.png").exists()


@pytest.mark.parametrize(
    "name", ["{}.{}.jpg", "{}_{:03}.png", "{} ({}).png", "{}/{}", "{}/photo.{}"]
)
def test_classes_come_from_names_or_folders_whatever_the_ending(name, tmp_path):
    (write(tmp_path, name) / "LICENSE").write_text("Made up.")
    assert zoo.read(tmp_path).y.tolist() == ["cat"] * 4 + ["sea_lion"] * 4


def test_a_class_may_have_a_number_in_its_name(tmp_path):
    for name in ("A320_0", "A320_1", "A380_0", "A380_12"):
        Image.new("L", (8, 8)).save(tmp_path / f"{name}.png")
    assert zoo.read(tmp_path).y.tolist() == ["A320", "A320", "A380", "A380"]


def test_windows_of_time_series_are_no_pictures():
    x = np.random.default_rng(0).random((40, 24, 12)).cumsum(axis=1) / 24
    assert zoo.train((x, x[:, -1, 0]), **QUICK).model.net.sizes[0] == 24 * 12


def test_a_runs_plots_do_not_become_a_class(tmp_path):
    zoo.train(write(tmp_path, "{}/{}.png"), out=tmp_path / "runs" / "first", **QUICK)
    assert len(zoo.read(tmp_path)) == 8


def test_photos_keep_the_resolution_that_their_features_need(tmp_path):
    write(tmp_path, "{}/{}.png", side=300)
    assert zoo.read(tmp_path).x.shape[1:3] == (64, 64)
    assert zoo.read(tmp_path, features="resnet18").x.shape[1:3] == (224, 224)


def test_a_model_of_pretrained_features_is_saved_without_their_weights(tmp_path):
    try:
        pretrained.load_weights("resnet18")
    except InputError as error:
        pytest.skip(str(error))
    run = zoo.train(stripes(32, 0), features="resnet18", model="logistic", out=tmp_path)
    assert run.model.net.sizes == (512, 1)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 1e6
    assert zoo.load(tmp_path).evaluate(stripes(16, 1))["accuracy"] > 0.9


@pytest.mark.parametrize("model", ["deep", "logistic"])
def test_cat_or_not(real_data, model):
    train, test = (real_data / f"{part}_catvnoncat.h5" for part in ("train", "test"))
    runs = [zoo.train(train, test=test, model=model, seed=seed) for seed in range(3)]
    assert np.mean([run.scores["test"]["accuracy"] for run in runs]) >= 0.85
