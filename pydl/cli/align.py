"""`pydl align train|predict|evaluate|plot`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option, Typer

import pydl
from pydl.cli import options
from pydl.cli.output import STANDARD_STREAM, check_model_output, check_output, print_scores, write_lines

if TYPE_CHECKING:
    from pydl.models.alignment.aligner import WordAligner

app = Typer(help="Word alignments of parallel text.", rich_markup_mode=None)

Source = Annotated[
    Path,
    Argument(metavar="SOURCE", help="Sentences, one a line; or without TARGET `source ||| target` lines or a table."),
]
Target = Annotated[Path | None, Argument(metavar="[TARGET]", help="Their translations.")]
Columns = Annotated[
    tuple[str, str] | None, Option(metavar="SOURCE TARGET", help="The two columns of a table that hold the sentences.")
]
Symmetrize = Annotated[
    str | None, Option(help="posterior (default), grow-diag-final-and, intersection, union, forward or reverse.")
]


def _given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def _load(path: Path, symmetrize: str | None) -> "WordAligner":
    from pydl.models.alignment.aligner import WordAligner

    return WordAligner.load(path).set_params(**_given(symmetrize=symmetrize))


def _write(output: Path, alignments: Any) -> None:
    from pydl.text.pharaoh import format_alignment

    write_lines(output, map(format_alignment, alignments))


@app.command()
def train(
    source: Source,
    target: Target = None,
    output: Annotated[Path | None, Option("--output", "-o", help="The model file to write.")] = None,
    alignments: Annotated[
        Path | None, Option(help="A file to write these pairs' links to; - is standard output.")
    ] = None,
    model1_epochs: Annotated[int | None, Option(help="Rounds of IBM Model 1. Default: 3.")] = None,
    epochs: Annotated[int | None, Option(help="Rounds of the HMM. Default: 5.")] = None,
    symmetrize: Symmetrize = None,
    prefix: Annotated[int, Option(help="Rare words are known by so many first letters; 0 keeps them whole.")] = 5,
    punctuation: options.Punctuation = "keep",
    columns: Columns = None,
    encoding: options.Encoding = None,
    seed: Annotated[int, Option(help="Has no effect, since nothing is drawn at random.")] = 0,
    quiet: options.Quiet = False,
) -> None:
    """Learn to align SOURCE with TARGET."""
    from pydl.models.alignment.aligner import WordAligner

    if output is not None:
        check_model_output(output, source, target)
    if alignments is not None:
        check_output(alignments, source, target, output)
    elif output is None:
        raise BadParameter("name a file for the model, or for the links with --alignments", param_hint="--output")
    given = _given(model1_epochs=model1_epochs, epochs=epochs, symmetrize=symmetrize)
    model = WordAligner(prefix=prefix or None, tokenizer=options.tokenizer(None, punctuation), seed=seed, **given)
    pairs = pydl.text.read_parallel(source, target, columns=columns, encoding=encoding)
    model.fit(*pairs, verbose=not quiet)
    if output is not None:
        model.save(output)
    if alignments is not None:
        _write(alignments, model.align(*pairs))


@app.command()
def predict(
    model: options.ModelFile,
    source: Source,
    target: Target = None,
    output: Annotated[
        Path, Option("--output", "-o", help="Where the links go; - is standard output.")
    ] = STANDARD_STREAM,
    symmetrize: Symmetrize = None,
    columns: Columns = None,
    encoding: options.Encoding = None,
) -> None:
    """Write a line of links i-j for each pair: source word i with target word j, from 0."""
    check_output(output, model, source, target)
    _write(output, _load(model, symmetrize).align(source, target, columns=columns, encoding=encoding))


@app.command()
def evaluate(
    model: options.ModelFile,
    files: Annotated[
        list[Path],
        Argument(metavar="SOURCE [TARGET] GOLD", help="The pairs, and their sure i-j and possible ipj links."),
    ],
    base: Annotated[int | None, Option(help="0 or 1: GOLD's first position. Default: 0, unless only 1 fits.")] = None,
    symmetrize: Symmetrize = None,
    columns: Columns = None,
    encoding: options.Encoding = None,
    json: options.Json = False,
) -> None:
    """Print the alignment error rate, the precision and the recall."""
    if len(files) not in (2, 3):
        raise BadParameter("name the pairs, in one file or two, and then the gold links")
    print_scores(_load(model, symmetrize).evaluate(*files, base=base, columns=columns, encoding=encoding), json)


@app.command()
def plot(
    model: options.ModelFile,
    source: Annotated[str, Argument(metavar="SENTENCE", help="A sentence.")],
    target: Annotated[str, Argument(metavar="TRANSLATION", help="Its translation.")],
    output: Annotated[Path, Option("--output", "-o", help="A .png, .svg, .pdf or .jpg file to write.")],
    symmetrize: Symmetrize = None,
) -> None:
    """Draw the links of one pair."""
    from pydl.models.embeddings.analysis import require

    require("matplotlib")
    check_output(output, model)
    pydl.plot.check_picture(output)
    aligner = _load(model, symmetrize)
    split = pydl.text.as_tokenizer(aligner.tokenizer)
    pydl.plot.alignment(split(source), split(target), aligner.predict(source, target), path=output)
