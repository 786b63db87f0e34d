"""Flags that the tasks share."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

import pydl

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file written by train.")]
ModelOutput = Annotated[Path, Option("--output", "-o", help="The model file to write.")]
TableOutput = Annotated[Path, Option("--output", "-o", help="The CSV file to write; - is standard output.")]
Device = Annotated[str, Option(help="cpu, cuda or cuda:N.")]
Seed = Annotated[int, Option(help="Decides the initial weights and the order of the data.")]
Epochs = Annotated[int | None, Option(help="Passes over the data.")]
BatchSize = Annotated[int | None, Option(help="Examples in a step.")]
LearningRate = Annotated[float | None, Option(help="The peak learning rate.")]
WeightDecay = Annotated[float | None, Option(help="AdamW's weight decay.")]
Augment = Annotated[
    bool | None,
    Option("--augment/--no-augment", help="Random crops and flips, which suit photos, or neither. Default: crops."),
]
ImageSize = Annotated[str | None, Option(metavar="SIDE|HxW", help="Resize every image to this.")]
Valid = Annotated[
    str | None, Option(metavar="PATH|FRACTION", help="Validation data, or a share to hold out. Keeps the best epoch.")
]
Patience = Annotated[int | None, Option(help="Stop after this many epochs without a better validation score.")]
Checkpoint = Annotated[Path | None, Option(help="A file written after each epoch; the same command resumes from it.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress.")]
Json = Annotated[bool, Option("--json", help="Print every score as JSON.")]
Column = Annotated[str | None, Option(help="The column of a CSV or TSV file that holds the text.")]
Encoding = Annotated[str | None, Option(help="The text's encoding, if it is not UTF-8.")]
Lowercase = Annotated[bool | None, Option("--lowercase/--keep-case", help="Whether to put the text in lower case.")]
Punctuation = Annotated[str | None, Option(help="keep it in its words, split it off, or drop it.")]
Proba = Annotated[bool, Option("--proba", help="Add a column with the probability of each class.")]


def integers(flag: str, text: str | None, separator: str) -> int | list[int] | None:
    """The value of a flag that takes one integer or several."""
    if text is None:
        return None
    try:
        numbers = [int(part) for part in text.split(separator)]
    except ValueError:
        raise BadParameter(f"{text!r} is not integers joined by {separator!r}", param_hint=flag) from None
    return numbers if len(numbers) > 1 else numbers[0]


def path_or_fraction(valid: str | None) -> str | float | None:
    """The value of `--valid` as `fit` takes it."""
    if valid is None or Path(valid).exists():
        return valid
    try:
        return float(valid)
    except ValueError:
        return valid


def tokenizer(lowercase: bool | None, punctuation: str | None, usual: Any = None) -> Any:
    """The option `tokenizer` that the flags ask for. What they leave open stays as in the option `usual`."""
    flags: dict[str, Any] = {"lowercase": lowercase, "punctuation": punctuation}
    given = {name: value for name, value in flags.items() if value is not None}
    chosen = dataclasses.replace(pydl.text.as_tokenizer(usual), **given)
    return None if chosen == pydl.text.Tokenizer() else chosen
