import pytest

from benchmarks.distributed import Network, Run, main, predicted


def test_it_measures_and_marks_its_prediction(capsys):
    main(["lstm", "--scale", "0.01"])
    measured, prediction = capsys.readouterr().out.split("A prediction, not a measurement")
    assert (measured.count("%"), prediction.count("%")) == (2, 4)


def test_the_prediction_adds_latency_and_transfer_to_each_step():
    # 0.1 s of work and 0.01 s of overhead, both halved; 3 calls of 6 hops; 1.75 times the bytes.
    expected = 0.05 / (0.055 + 18 * 1e-3 + 1.75 * 0.01)
    one, two = Run(2.0, 20, 10**6), Run(1.1, 10, 10**6)
    assert predicted("cnn", one, two, Network("", 1e-3, 1e8), 8, speed=2) == pytest.approx(expected)
