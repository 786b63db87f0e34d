import pytest

from pydl.vision.captions import read_captions

EXPECTED = {"a b.jpg": ["A dog , running", '"Stop" it says'], "c.PNG": ["see d.png"]}


@pytest.mark.parametrize(
    "text",
    [
        'a b.jpg#0\tA dog , running\na b.jpg#1\t"Stop" it says\nc.PNG#0\tsee d.png',
        '\ufeffa b.jpg A dog , running\r\n\r\nc.PNG see d.png\r\na b.jpg "Stop" it says\r\n',
        '"a b.jpg","A dog , running",\n,,\na b.jpg,"""Stop"" it says",\nc.PNG, see d.png,\n',
        'a b.jpg\tA dog , running\na b.jpg\t"""Stop"" it says"\nc.PNG\tsee d.png\n',
        'My photos\n\nCaption;Image\nA dog , running;a b.jpg\n"""Stop"" it says";a b.jpg\nsee d.png;c.PNG\n',
        'image_name| n| comment\na b.jpg| 0| A dog , running\na b.jpg| 1| """Stop"" it says"\nc.PNG| 0| see d.png\n',
    ],
)
def test_every_layout_gives_the_same_captions(tmp_path, text):
    (tmp_path / "captions.txt").write_bytes(text.encode())
    assert read_captions(tmp_path / "captions.txt") == EXPECTED


def test_columns_with_other_names(tmp_path):
    (tmp_path / "t.csv").write_text("Bild,Satz\na.jpg,ein Hund\n")
    with pytest.raises(ValueError, match=r"line 1 .* --columns"):
        read_captions(tmp_path / "t.csv")
    assert read_captions(tmp_path / "t.csv", columns=["Bild", "Satz"]) == {"a.jpg": ["ein Hund"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "no captions"),
        ("a.jpg\tdog\nb.jpg\t\n", "line 2 has no caption"),
        ("a.jpg,a dog, running\n", "line 1 has 2 cells"),
        ("a.jpg\t0\ta dog\n", "line 1 has 2 cells"),
        ("image,caption\na.jpg,\n", "line 2"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    (tmp_path / "captions.txt").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_captions(tmp_path / "captions.txt")
