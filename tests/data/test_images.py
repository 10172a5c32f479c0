import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.data.fitted import fit_inputs
from zoo.data import fit_target, read, read_like
from zoo.errors import InputError

COLOURS = {"cat": (200, 0, 0), "lion": (0, 200, 0), "lizard": (0, 0, 200)}


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def fill(folder, count=2):
    for name, colour in COLOURS.items():
        for number in range(count):
            save(folder / name / f"{number}.png", Image.new("RGB", (8, 6), colour))
    return folder


@pytest.fixture
def photos(tmp_path):
    return fill(tmp_path / "photos")


def test_each_folder_is_a_class_and_clutter_is_ignored(photos):
    for clutter in ("cat/._0.png", ".thumbnails/a.png", "__MACOSX/b.png", "cat/Thumbs.db"):
        (photos / clutter).parent.mkdir(exist_ok=True)
        (photos / clutter).write_text("not an image")
    (photos / "lion" / "loop").symlink_to(photos)
    dataset = read(photos)
    assert (dataset.x.shape, dataset.x.dtype) == ((6, 6, 8, 3), np.uint8)
    assert dataset.row_names[:3].tolist() == ["cat/0.png", "cat/1.png", "lion/0.png"]
    assert [tuple(x[0, 0]) for x in dataset.x] == [COLOURS[label] for label in dataset.y]


@pytest.mark.parametrize("names", ["train test", "Train Valid", "training_set test_set extra"])
def test_train_and_test_folders_are_splits_not_classes(names, tmp_path):
    for name, count in zip(names.split(), (3, 1, 2), strict=False):
        fill(tmp_path / name, count)
    dataset = read(tmp_path)
    inputs, target = fit_inputs(dataset, True), fit_target(dataset, None, False)
    assert (len(dataset), target.classes) == (9, tuple(COLOURS))
    assert len(read_like(tmp_path, inputs, target)) == 3


def test_a_folder_named_like_a_split_hides_no_image(photos):
    inputs = fit_inputs(read(photos), True)
    (photos / "lion").rename(photos / "train")
    assert set(read(photos).y) == {"cat", "lizard", "train"}
    fill(photos / "cat" / "test", 1)
    assert len(read_like(photos / "cat", inputs, None)) == 5


def test_mixed_sizes_are_resized(photos):
    save(photos / "cat" / "big.JPG", Image.new("RGB", (900, 700), COLOURS["cat"]))
    assert read(photos).x.shape == (7, 64, 64, 3)
    dataset = read(photos, image_size=(5, 4))
    assert dataset.x.shape == (7, 4, 5, 3)
    np.testing.assert_allclose(dataset.x[2], dataset.x[0], atol=3)


def test_every_kind_of_file_gives_the_picture_that_a_viewer_shows(photos, tmp_path):
    inputs = fit_inputs(read(photos), True)
    grey = np.linspace(0, 255, 48).astype(np.uint8).reshape(6, 8)
    picture = Image.fromarray(grey)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    on_its_side = picture.transpose(Image.Transpose.ROTATE_90)
    black_ink = np.dstack([np.zeros((6, 8, 3), np.uint8), 255 - grey])
    save(tmp_path / "new/grey.png", picture)
    save(tmp_path / "new/16-bit.png", Image.fromarray(grey.astype(np.uint16) * 257))
    save(tmp_path / "new/palette.gif", picture.convert("P"))
    save(tmp_path / "new/alpha.png", Image.fromarray(black_ink))
    save(tmp_path / "new/cmyk.tif", picture.convert("CMYK"))
    turned = [
        save(tmp_path / f"new/turned.{ending}", on_its_side, exif=exif, **options)
        for ending, options in (("png", {}), ("tif", {}), ("jpg", {"quality": 100}))
    ]

    dataset = read_like(tmp_path / "new", inputs, None)
    assert len(dataset) == 8
    for name, x in zip(dataset.row_names, dataset.x, strict=True):
        np.testing.assert_allclose(x, np.dstack([grey] * 3), atol=2 * ("jpg" in name), err_msg=name)
    assert [read(path).x.shape for path in turned] == [(1, 6, 8, 1)] * 3


def test_a_corrupt_file_is_named(photos):
    path = photos / "lion" / "1.png"
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match=r"lion/1\.png"):
        read(photos)


def test_a_huge_image_is_refused_undecoded(photos):
    (photos / "cat" / "huge.pgm").write_bytes(b"P5 10000 9000 255 ")
    with pytest.raises(InputError, match=r"huge\.pgm has more than 80,000,000 pixels"):
        read(photos)


def test_an_image_outside_the_class_folders_is_not_passed_over(photos):
    save(photos / "stray.png", Image.new("RGB", (8, 6)))
    with pytest.raises(InputError, match=r"stray\.png has no class"):
        read(photos)


def test_cat_or_not_and_a_subset_carry_over_to_test_data(photos):
    dataset = read(photos, positive="Cat")
    inputs, target = fit_inputs(dataset, True), fit_target(dataset, None, False)
    assert target.classes == ("not cat", "cat")
    assert target.encode(read_like(photos, inputs, target)).ravel().tolist() == [1, 1, 0, 0, 0, 0]

    target = fit_target(read(photos, classes=["lizard", "cat"]), None, False)
    assert target.encode(read_like(photos, inputs, target)).ravel().tolist() == [1, 1, 0, 0]
    assert len(read_like(photos, inputs, None)) == 6
    with pytest.raises(InputError, match="Did you mean 'lion'"):
        read(photos, classes=["cat", "lions"])


def test_a_table_of_paths_and_ages(photos):
    table = photos / "ages.csv"
    table.write_text("photo,owner,age\nlion/0.png,Al,3.5\ncat\\1.png,Bo,12\n")
    dataset = read(table, target="age")
    assert [tuple(x[0, 0]) for x in dataset.x] == [COLOURS["lion"], COLOURS["cat"]]
    inputs, target = fit_inputs(dataset, True), fit_target(dataset, None, False)
    assert read_like(table, inputs, target).y.tolist() == [3.5, 12]
    assert read_like(photos / "cat" / "0.png", inputs, None).row_names.tolist() == ["0.png"]

    table.write_text("photo,age\nlion/0.png,3.5\ncat/9.png,12\n")
    with pytest.raises(InputError, match=r"line 3: there is no image file 'cat/9\.png'"):
        read(table, target="age")
    table.write_text("photo,weight,age\nelsewhere/0.png,4,3.5\nelsewhere/1.png,5,12\n")
    with pytest.raises(InputError, match=r"no image file.*drop='photo'"):
        read(table, target="age")


def test_folders_named_by_number_can_be_classes_or_a_quantity(tmp_path):
    for age in (2, 10):
        save(tmp_path / str(age) / "a.png", Image.new("L", (8, 8)))
    dataset = read(tmp_path)
    assert fit_target(dataset, None, False).classes == (2, 10)
    assert fit_target(dataset, "quantity", False).values(dataset).tolist() == [10, 2]


def test_a_model_of_numbers_refuses_images(photos):
    with pytest.raises(InputError, match="not trained on images"):
        read_like(photos, fit_inputs(read("flower"), True), None)


def test_names_in_another_encoding_can_be_printed(photos):
    try:
        save(photos / "caf\udce9" / "\udce9.png", Image.new("RGB", (8, 6)))
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    dataset = read(photos)
    assert (dataset.y[0], dataset.row_names[0]) == (r"caf\udce9", r"caf\udce9/\udce9.png")
