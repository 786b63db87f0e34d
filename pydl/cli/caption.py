"""`pydl caption train|predict|evaluate|plot`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option, Typer

import pydl
from pydl.cli import options
from pydl.cli.image import named_images, spare_images
from pydl.cli.output import STANDARD_STREAM, check_model_output, check_output, print_scores, write_table

app = Typer(help="Describe images in words.", rich_markup_mode=None)

Data = Annotated[Path, Argument(help="A folder of images, a .txt file that lists images, or a file of captions.")]
Captions = Annotated[Path | None, Option(help="The file of captions, if it cannot be told from DATA.")]
Columns = Annotated[str | None, Option(metavar="IMAGE,CAPTION", help="A table's columns, if their names are unusual.")]
Beam = Annotated[int, Option(help="How many captions are kept while searching; 1 is greedy.")]


def _columns(names: str | None) -> list[str] | None:
    return None if names is None else names.split(",")


@app.command()
def train(
    data: Data,
    output: options.ModelOutput,
    captions: Captions = None,
    encoder: Annotated[str, Option(help="cnn, resnet18 or alexnet.")] = "cnn",
    weights: Annotated[
        Path | None, Option(help="ImageNet weights for resnet18 or alexnet; DEFAULT downloads them.")
    ] = None,
    freeze: Annotated[
        bool | None, Option("--freeze/--no-freeze", help="Whether the encoder stays as it is. Default: with weights.")
    ] = None,
    augment: options.Augment = None,
    image_size: options.ImageSize = None,
    cell: Annotated[str | None, Option(help="lstm or gru.")] = None,
    attention: Annotated[str | None, Option(help="additive or dot.")] = None,
    hidden: Annotated[int | None, Option(help="The width of the decoder.")] = None,
    layers: Annotated[int | None, Option(help="The number of its recurrent layers.")] = None,
    dropout: Annotated[float | None, Option(help="Dropout in the decoder.")] = None,
    label_smoothing: Annotated[float | None, Option(help="The share of the target spread over all words.")] = None,
    min_count: Annotated[int | None, Option(help="Rarer words are never written.")] = None,
    max_vocab: Annotated[int | None, Option(help="The most words to know.")] = None,
    lowercase: options.Lowercase = None,
    punctuation: options.Punctuation = None,
    columns: Columns = None,
    encoding: options.Encoding = None,
    epochs: options.Epochs = None,
    batch_size: options.BatchSize = None,
    lr: options.LearningRate = None,
    weight_decay: options.WeightDecay = None,
    valid: options.Valid = None,
    patience: options.Patience = None,
    checkpoint: options.Checkpoint = None,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    quiet: options.Quiet = False,
) -> None:
    """Train on DATA, or on its train split if it has one."""
    from pydl.vision.captions import texts_of

    # The files of a data set are found, not named, so the output is kept off all that may be one.
    found = texts_of(data if data.is_dir() else data.parent) if data.exists() else []
    check_model_output(output, data, captions, weights, checkpoint, None if valid is None else Path(valid), *found)
    spare_images(output)
    given: dict[str, Any] = {
        "weights": weights and str(weights),
        "freeze": freeze,
        "augment": augment,
        "image_size": options.integers("--image-size", image_size, "x"),
        "cell": cell,
        "attention": attention,
        "hidden": hidden,
        "layers": layers,
        "dropout": dropout,
        "label_smoothing": label_smoothing,
        "min_count": min_count,
        "max_vocab": max_vocab,
        "tokenizer": options.tokenizer(lowercase, punctuation),
        "epochs": epochs,
        "batch_size": batch_size,
        "lr": lr,
        "weight_decay": weight_decay,
    }
    given = {name: value for name, value in given.items() if value is not None}
    model = pydl.models.Captioner(encoder, seed=seed, device=device, **given)
    run: dict[str, Any] = {"patience": patience, "checkpoint": checkpoint, "verbose": not quiet}
    model.fit(data, captions, options.path_or_fraction(valid), columns=_columns(columns), encoding=encoding, **run)
    model.save(output)


@app.command()
def predict(
    model: options.ModelFile,
    images: Annotated[list[Path], Argument(help="Image files, folders or lists; - is one image on standard input.")],
    output: options.TableOutput = STANDARD_STREAM,
    beam: Beam = 3,
    device: options.Device = "cpu",
) -> None:
    """Write a CSV row with a caption for each image. Of a data set, the test split is taken."""
    from pydl.models.caption.data import listed_images
    from pydl.vision.captions import captions_files, find_lists

    folders = [folder for folder in images if folder.is_dir()]
    found = [path for folder in folders for path in (*captions_files(folder), *find_lists(folder).values())]
    check_output(output, model, *images, *found)
    spare_images(output)
    captioner = pydl.models.Captioner.load(model, device=device)
    rows: list[Any] = []
    for names, found in named_images(map(listed_images, images)):
        rows += zip(names, captioner.predict(found, beam=beam), strict=True)
    write_table(output, ["image", "caption"], rows)


@app.command()
def evaluate(
    model: options.ModelFile,
    data: Data,
    captions: Captions = None,
    beam: Beam = 3,
    columns: Columns = None,
    encoding: options.Encoding = None,
    json: options.Json = False,
    device: options.Device = "cpu",
) -> None:
    """Print the BLEU on DATA, or on its test split if it has one."""
    captioner = pydl.models.Captioner.load(model, device=device)
    print_scores(captioner.evaluate(data, captions, beam=beam, columns=_columns(columns), encoding=encoding), json)


@app.command()
def plot(
    model: options.ModelFile,
    image: Annotated[Path, Argument(help="An image file.")],
    output: Annotated[Path, Option("--output", "-o", help="The picture to write: .png, .svg, .pdf or .jpg.")],
    beam: Beam = 3,
    device: options.Device = "cpu",
) -> None:
    """Print the caption of IMAGE, and draw where the model looks for each word."""
    if image.is_dir():
        raise BadParameter(f"{image} is a folder; name one image")
    check_output(output, model, image)
    pydl.plot.check_picture(output)
    (attended,) = pydl.models.Captioner.load(model, device=device).attend([image], beam=beam)
    pydl.plot.caption_attention(attended, image, path=output)
    print(*attended.words)
