import pydl
from benchmarks import captions, resnet
from pydl.vision.models import resnet18
from tests.captioned import squares, write_flickr


def test_resnet_agrees_with_pytorch_and_gets_a_row(tmp_path, capsys):
    pydl.save(resnet18().state_dict(), tmp_path / "weights")
    resnet.main([str(tmp_path / "weights"), *["--batches", "2", "--side", "32", "--rounds", "1", "--threads", "1"]])
    images, *_, error = capsys.readouterr().out.splitlines()[-1].split()
    assert images == "2"
    assert float(error) < 1e-3


def test_captions_beat_their_controls(tmp_path, capsys):
    write_flickr(tmp_path, *squares(24, side=4), {"train": range(12), "test": range(12, 24)})
    captions.main([str(tmp_path), "--epochs", "15"])
    default, control = ([*map(float, line.split()[-3:-1])] for line in capsys.readouterr().out.splitlines()[-2:])
    assert default[0] > max(default[1], *control)
