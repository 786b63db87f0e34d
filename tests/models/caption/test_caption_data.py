import shutil

import numpy as np
import pandas as pd
import pytest

from pydl.models.caption.data import Reader, listed_images
from pydl.text import Tokenizer
from pydl.vision.captions import match_names
from tests.captioned import squares, write_flickr

READER = Reader(Tokenizer())
IMAGES, CAPTIONS = squares(6)
TOKENS = [[caption.split() for caption in row] for row in CAPTIONS]
SPLITS = {"train": [4, 0, 1], "dev": [2], "test": [3]}


def test_split_lists_choose_the_images_however_the_data_set_is_named(tmp_path):
    files = write_flickr(tmp_path, IMAGES, CAPTIONS, SPLITS)
    files[5].unlink()  # Flickr8k has captions for images that are in no list.
    table = tmp_path / "Flickr8k.token.txt"

    def part(split):
        return [files[row] for row in SPLITS[split]], [TOKENS[row] for row in SPLITS[split]]

    for data in ((tmp_path, None), (str(tmp_path), table), (tmp_path / "images", str(table))):
        assert READER.read(*data, "train") == part("train")
        assert READER.read(*data, "test", "val") == part("test")
        assert READER.read_valid(None, *data) == part("dev")
    assert READER.read_valid(tmp_path / "Flickr_8k.testImages.txt", tmp_path, None) == part("test")
    assert READER.read(part("train")[0], table) == part("train")
    assert listed_images(tmp_path) == listed_images(tmp_path / "Flickr_8k.testImages.txt") == [files[3]]
    with pytest.warns(UserWarning, match="1 of the images .* such as 05.png"):
        assert READER.read(table, None) == (files[:5], TOKENS[:5])

    files[0].unlink()
    with pytest.raises(ValueError, match=r"trainImages.txt names are not in .* 00\.png"):
        READER.read(tmp_path, None, "train")
    (tmp_path / "Flickr_8k.testImages.txt").unlink()
    with pytest.raises(ValueError, match="no test split"):
        READER.read(tmp_path, None, "test")


def test_a_file_named_like_a_split_may_hold_captions_or_bare_names(tmp_path):
    files = write_flickr(tmp_path, IMAGES, CAPTIONS)
    (tmp_path / "train.txt").write_text("01.png a b\n")
    (tmp_path / "val.txt").write_text("02.png c d\n")
    data = tmp_path / "images", tmp_path / "train.txt"
    assert READER.read(*data, "train") == ([files[1]], [[["a", "b"]]])
    assert READER.read_valid(tmp_path / "val.txt", *data) == ([files[2]], [[["c", "d"]]])
    (tmp_path / "train.txt").write_text("03\n01\n")
    assert READER.read(tmp_path, None, "train").images == [files[3], files[1]]
    (tmp_path / "train.txt").write_text("My list\n03\n01\n")
    with pytest.raises(ValueError, match="line 1 is not the name"):
        READER.read(tmp_path, None, "train")


def test_folders_as_splits(tmp_path):
    train = write_flickr(tmp_path / "train", IMAGES[:4], CAPTIONS[:4])
    valid = write_flickr(tmp_path / "val", IMAGES[4:], CAPTIONS[4:])
    assert READER.read(tmp_path, None, "train") == (train, TOKENS[:4])
    assert READER.read_valid(None, tmp_path, None) == (valid, TOKENS[4:])


def test_a_name_that_fits_two_files_is_refused(tmp_path):
    write_flickr(tmp_path, IMAGES, CAPTIONS)
    shutil.copytree(tmp_path / "images", tmp_path / "copies")
    with pytest.raises(ValueError, match="fits both"):
        READER.read(tmp_path, None, "train")


def test_captions_in_memory(tmp_path):
    files = write_flickr(tmp_path, IMAGES, CAPTIONS)
    frame = pd.DataFrame([(str(f), text) for f, row in zip(files, CAPTIONS, strict=True) for text in row])
    assert READER.read(frame[0], frame[1]) == READER.read(tmp_path / "images", CAPTIONS, "train") == (files, TOKENS)
    assert READER.read(IMAGES, TOKENS).captions == TOKENS
    strings = [row[0] for row in CAPTIONS]
    (tmp_path / "lines").write_text("\n".join(strings))
    for one_each in (strings, np.array(strings), [row[0] for row in TOKENS], tmp_path / "lines"):
        assert READER.read(IMAGES, one_each).captions == [row[:1] for row in TOKENS]


@pytest.mark.parametrize(
    ("captions", "message"),
    [
        (None, "captions are missing"),
        (["a b"] * 3, "2 images but captions for 3"),
        (["a b", None], "row 1 is missing"),
        ([["a b"], []], "row 1 is missing"),
        (["a b", " "], "row 1 has no words"),
        ({"a.png": "a", "b.png": "b"}, "got dict"),
    ],
)
def test_bad_captions_are_named(captions, message):
    with pytest.raises((ValueError, TypeError), match=message):
        READER.read(IMAGES[:2], captions)


def test_a_name_fits_a_file_whose_accents_are_decomposed(tmp_path):
    file = tmp_path / "cafe\u0301.jpg"
    assert match_names(["caf\u00e9.jpg"], [file]) == {"caf\u00e9.jpg": file}
