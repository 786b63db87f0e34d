"""`pydl tag train|predict|evaluate`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

import pydl
from pydl.cli import options
from pydl.cli.output import STANDARD_STREAM, check_model_output, check_output, print_scores, write_lines, write_table

app = Typer(help="Tag parts of speech and named entities.", rich_markup_mode=None)

Data = Annotated[Path, Argument(help="A CoNLL or CoNLL-U file; - is standard input.")]
Words = Annotated[str | None, Option("--text", metavar="COLUMN", help="The column of words, named or counted from 0.")]
Tags = Annotated[
    str | None, Option("--column", metavar="COLUMN", help="The column of tags. Default: the last, in CoNLL-U upos.")
]
Beam = Annotated[int | None, Option(help="The paths that the search of a hinge model keeps.")]


@app.command()
def train(
    data: Data,
    output: options.ModelOutput,
    text: Words = None,
    column: Tags = None,
    encoder: Annotated[str, Option(help="features, window or lstm.")] = "lstm",
    loss: Annotated[str, Option(help="sentence (a CRF), word or hinge (an SVM).")] = "sentence",
    embeddings: Annotated[Path | None, Option(help="A file of pretrained word vectors.")] = None,
    window: Annotated[int | None, Option(help="The tokens that the features or the window network see.")] = None,
    dim: Annotated[int | None, Option(help="The size of a word's embedding.")] = None,
    hidden: Annotated[int | None, Option(help="The width of a hidden layer.")] = None,
    layers: Annotated[int | None, Option(help="The number of hidden layers.")] = None,
    dropout: Annotated[float | None, Option(help="The share of features that each step leaves out.")] = None,
    beam: Beam = None,
    scheme: Annotated[str | None, Option(help="IO, IOB1, IOB2, BIOES, BILOU or plain. Default: that of DATA.")] = None,
    epochs: options.Epochs = None,
    batch_size: options.BatchSize = None,
    lr: options.LearningRate = None,
    valid: options.Valid = None,
    patience: options.Patience = None,
    checkpoint: options.Checkpoint = None,
    encoding: options.Encoding = None,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    quiet: options.Quiet = False,
) -> None:
    """Train on DATA."""
    held = options.path_or_fraction(valid)
    check_model_output(output, data, checkpoint, embeddings, Path(held) if isinstance(held, str) else None)
    model = pydl.models.Tagger(
        encoder,
        loss=loss,
        embeddings=embeddings,
        window=window,
        dim=dim,
        hidden=hidden,
        layers=layers,
        dropout=dropout,
        beam=beam,
        scheme=scheme,
        epochs=epochs,
        batch_size=batch_size,
        lr=lr,
        seed=seed,
        device=device,
    )
    model.fit(
        data,
        valid=held,
        text=text,
        column=column,
        encoding=encoding,
        patience=patience,
        checkpoint=checkpoint,
        verbose=not quiet,
    )
    model.save(output)


def _load(path: Path, beam: int | None, device: str) -> "pydl.models.Tagger":
    tagger = pydl.models.Tagger.load(path, device=device)
    return tagger if beam is None else tagger.set_params(beam=beam)


@app.command()
def predict(
    model: options.ModelFile,
    data: Annotated[Path, Argument(help="Raw text, or a CoNLL or CoNLL-U file; - is standard input.")],
    output: Annotated[
        Path, Option("--output", "-o", help="The file to write; - is standard output.")
    ] = STANDARD_STREAM,
    format: Annotated[
        Literal["conll", "text", "lines"] | None,
        Option(help="A token a line, raw text, or a tokenised sentence a line. Default: conll if it fits, else text."),
    ] = None,
    text: Words = None,
    offsets: Annotated[bool, Option("--offsets", help="Add where each token of raw text starts and ends.")] = False,
    entities: Annotated[bool, Option("--entities", help="Write the entities of raw text as CSV instead.")] = False,
    beam: Beam = None,
    encoding: options.Encoding = None,
    device: options.Device = "cpu",
) -> None:
    """Write each token of DATA on a line with its tag. The other columns of a CoNLL file are kept."""
    from pydl.models.tagging.documents import Document

    check_output(output, model, data)
    document = Document(_load(model, beam, device), data, format=format, text=text, encoding=encoding)
    if entities:
        write_table(output, ["text", "type", "start", "end"], document.entities())
    else:
        write_lines(output, document.tagged_lines(offsets))


@app.command()
def evaluate(
    model: options.ModelFile,
    data: Data,
    text: Words = None,
    column: Tags = None,
    beam: Beam = None,
    json: options.Json = False,
    encoding: options.Encoding = None,
    device: options.Device = "cpu",
) -> None:
    """Print the accuracy on DATA, and for entities the precision, recall and F1, also by type."""
    scores = _load(model, beam, device).evaluate(data, text=text, column=column, encoding=encoding)
    print_scores(scores, json)
    if not json:
        for kind, rates in scores.get("by_type", {}).items():
            print_scores({f"{kind}.{name}": rate for name, rate in rates.items()}, False)
