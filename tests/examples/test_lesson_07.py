import runpy

import numpy as np
from PIL import Image

import pydl
from pydl.vision.models import resnet18
from tests.images import stripes, write_folder


def test_07_image_features(results, tmp_path):
    assert min(results["hand-made features"], results["AlexNet with crops and flips"]) > 1.4 * results["chance"]
    assert len(list(tmp_path.glob("07_*.png"))) == 3


def test_an_edge_votes_for_its_direction(examples, monkeypatch):
    monkeypatch.syspath_prepend(examples)
    histograms = runpy.run_path(str(examples / "07_image_features.py"))["gradient_histograms"]
    brighter_right = np.tile(np.repeat(np.uint8([0, 255]), 16), (32, 1))
    votes = histograms([Image.fromarray(pixels) for pixels in (brighter_right, brighter_right.T)])
    assert votes.sum((1, 2)).view(2, 8, 4).sum(2).nonzero().tolist() == [[0, 0], [1, 2]]


def test_photos_and_weights_of_the_users(run, tmp_path):
    write_folder(tmp_path / "data/train", *stripes(30, (32, 32), 3))
    write_folder(tmp_path / "data/test", *stripes(3, (32, 32), 3, seed=1))
    pydl.save(resnet18().state_dict(), tmp_path / "weights")
    assert run("07_image_features", "--data", tmp_path / "data", "--weights", tmp_path / "weights")["chance"] == 1 / 3
    assert (tmp_path / "07_image_features_ninth.png").exists()
