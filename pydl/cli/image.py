"""`pydl image train|predict|evaluate`."""

import io
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import pydl
from pydl.cli import options
from pydl.cli.output import STANDARD_STREAM, check_model_output, check_output, print_scores, write_table

app = Typer(help="Classify images.", rich_markup_mode=None)

Data = Annotated[Path, Argument(help="IDX files, or a folder with a subfolder of images for each class.")]


@app.command()
def train(
    data: Data,
    output: options.ModelOutput,
    arch: Annotated[str, Option(help="cnn, softmax, mlp, lenet, alexnet, vgg or resnet18.")] = "cnn",
    weights: Annotated[
        Path | None,
        Option(help="ImageNet weights to fine-tune, with --arch resnet18 or alexnet; DEFAULT downloads them."),
    ] = None,
    augment: options.Augment = None,
    image_size: options.ImageSize = None,
    hidden: Annotated[str | None, Option(metavar="N[,N...]", help="Widths of the hidden dense layers.")] = None,
    layers: Annotated[int | None, Option(help="The number of hidden dense layers.")] = None,
    dropout: Annotated[float | None, Option(help="Dropout after each hidden dense layer.")] = None,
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
    check_model_output(output, data, checkpoint, weights)
    spare_images(output)
    given: dict[str, Any] = {
        "weights": weights and str(weights),
        "augment": augment,
        "image_size": options.integers("--image-size", image_size, "x"),
        "hidden": options.integers("--hidden", hidden, ","),
        "layers": layers,
        "dropout": dropout,
        "epochs": epochs,
        "batch_size": batch_size,
        "lr": lr,
        "weight_decay": weight_decay,
    }
    given = {name: value for name, value in given.items() if value is not None}
    model = pydl.models.ImageClassifier(arch, seed=seed, device=device, **given)
    model.fit(data, valid=options.path_or_fraction(valid), patience=patience, checkpoint=checkpoint, verbose=not quiet)
    model.save(output)


def spare_images(output: Path) -> None:
    """The images of a folder or a list are inputs too, so a model or a table may replace none."""
    from pydl.vision.folders import is_image

    if is_image(output.name) and output.exists():
        raise ValueError(f"the output {output} would replace an image")


def named_images(sources: Iterable[Path | list[Path]]) -> Iterator[tuple[Sequence[Any], Any]]:
    """Ids and images: files go by their paths, and the images of an IDX file by their rows, from 0.

    Neighbouring sources' files come together, since a model is far quicker on a batch than on one at a time.
    """
    from pydl.vision.folders import find_images

    def read(source: Path | list[Path]) -> Any:
        if source == STANDARD_STREAM:
            return io.BytesIO(sys.stdin.buffer.read())
        return find_images(source, "test", "val", labelled=False).images if isinstance(source, Path) else source

    for are_files, parts in groupby(map(read, sources), lambda part: isinstance(part, list)):
        if are_files:
            files = list(chain.from_iterable(parts))
            yield list(map(str, files)), files
        else:
            yield from (
                (["stdin"], [part]) if isinstance(part, io.BytesIO) else (range(len(part)), part) for part in parts
            )


@app.command()
def predict(
    model: options.ModelFile,
    images: Annotated[
        list[Path], Argument(help="Image files, folders or IDX files; - is one image on standard input.")
    ],
    output: options.TableOutput = STANDARD_STREAM,
    proba: options.Proba = False,
    device: options.Device = "cpu",
) -> None:
    """Write a CSV row with the label of each image. Of a data set, the test split is taken."""
    check_output(output, model, *images)
    spare_images(output)
    classifier = pydl.models.ImageClassifier.load(model, device=device)
    classes = classifier.classes
    rows = []
    for names, found in named_images(images):
        for name, chances in zip(names, classifier.predict_proba(found), strict=True):
            rows.append([name, classes[chances.argmax()], *(chances if proba else ())])
    write_table(output, ["image", "label", *(classes if proba else ())], rows)


@app.command()
def evaluate(model: options.ModelFile, data: Data, json: options.Json = False, device: options.Device = "cpu") -> None:
    """Print the accuracy, F1 and loss on DATA, or on its test split if it has one."""
    print_scores(pydl.models.ImageClassifier.load(model, device=device).evaluate(data), json)
