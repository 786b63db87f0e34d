import numpy as np
import pytest

from pydl.vision import write_idx
from pydl.vision.folders import find_images
from tests.images import stripes, write_idx_pair


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def listing(root, *splits):
    files, labels = find_images(root, *splits, labelled=True)
    return {file.relative_to(root).as_posix(): label for file, label in zip(files, labels, strict=True)}


def test_hidden_and_stray_files_are_passed_over(tmp_path):
    touch(tmp_path, "cat/a.JPG", "cat/more/b.Png", "007/c.jpeg", "README.txt", "cat/Thumbs.db", "cat/._a.JPG")
    touch(tmp_path, ".ipynb_checkpoints/x.png", "__MACOSX/cat/a.jpg", ".DS_Store")
    (tmp_path / "cat/more/loop").symlink_to(tmp_path / "cat")
    assert listing(tmp_path, "train") == {"007/c.jpeg": "007", "cat/a.JPG": "cat", "cat/more/b.Png": "cat"}


def test_what_is_left_out_is_reported(tmp_path):
    touch(tmp_path, "cat/a.png", "dog/notes.txt", "loose.png")
    with pytest.warns(UserWarning) as caught:
        assert listing(tmp_path, "train") == {"cat/a.png": "cat"}
    assert ["dog" in str(caught[0].message), "loose.png" in str(caught[1].message)] == [True, True]


def test_splits(tmp_path):
    touch(tmp_path, "Train/a/1.png", "Train/b/2.png", "validation/a/3.png")
    assert listing(tmp_path, "train") == {"Train/a/1.png": "a", "Train/b/2.png": "b"}
    assert listing(tmp_path, "test", "val") == {"validation/a/3.png": "a"}
    with pytest.raises(ValueError, match="no test split"):
        listing(tmp_path, "test")
    touch(tmp_path, "test/4.png")
    assert find_images(tmp_path, "test", labelled=False).images == [tmp_path / "test/4.png"]
    with pytest.raises(ValueError, match="not in subfolders"):
        listing(tmp_path, "test")


def test_a_class_may_be_named_train(tmp_path):
    touch(tmp_path, "bus/1.png", "train/2.png")
    assert listing(tmp_path, "train") == {"bus/1.png": "bus", "train/2.png": "train"}


@pytest.mark.parametrize(
    ("inner", "pattern"),
    [
        ("", "{}-{}-idx{}-ubyte.gz"),
        ("", "{}-{}.idx{}-ubyte"),
        ("", "emnist-digits-{}-{}-idx{}-ubyte"),
        ("", "{}_{}.idx"),
        ("MNIST/raw", "{}-{}-idx{}-ubyte"),
    ],
)
def test_idx_names(tmp_path, inner, pattern):
    sets = {"train": stripes(6), "test": stripes(4, seed=1)}
    write_idx_pair(tmp_path / inner, "train", *sets["train"], pattern)
    write_idx_pair(tmp_path / inner, "t10k", *sets["test"], pattern)
    for split, (images, labels) in sets.items():
        found = find_images(tmp_path, split, labelled=True)
        np.testing.assert_array_equal(found.images, images[:, 0])
        np.testing.assert_array_equal(found.labels, labels)


def test_idx_mistakes(tmp_path):
    write_idx_pair(tmp_path, "train", *stripes(6))
    labels = tmp_path / "train-labels-idx1-ubyte.gz"
    with pytest.raises(ValueError, match="not images"):
        find_images(labels, "train", labelled=False)
    write_idx(labels, np.zeros(5, np.uint8))
    with pytest.raises(ValueError, match="5 labels, but there are 6 images"):
        find_images(tmp_path, "train", labelled=True)
    labels.unlink()
    with pytest.raises(ValueError, match="no file of labels"):
        find_images(tmp_path, "train", labelled=True)
    write_idx_pair(tmp_path, "other-train", *stripes(6))
    with pytest.raises(ValueError, match="name the one to use"):
        find_images(tmp_path, "train", labelled=True)
