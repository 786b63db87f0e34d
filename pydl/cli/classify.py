"""`pydl classify train|predict|evaluate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option, Typer

import pydl
from pydl.cli import options
from pydl.cli.output import STANDARD_STREAM, check_model_output, check_output, print_scores, write_table

app = Typer(help="Classify texts.", rich_markup_mode=None)

Data = Annotated[Path, Argument(help="Lines such as '__label__spam buy now', or a CSV or TSV file.")]
Text = Annotated[str | None, Option(metavar="COLUMN", help="The table's column of texts.")]
Label = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="The table's column of labels. Repeat it for columns of 0 and 1.")
]
Separator = Annotated[
    str | None, Option(help="Characters between the labels in a cell. Default for multilabel models: ,;|")
]
Top = Annotated[int | None, Option("--k", "-k", help="Up to this many labels for each text.")]
Threshold = Annotated[
    float | None, Option(help="Only labels of at least this probability. Default for multilabel models: 0.5.")
]


def _label(columns: list[str] | None) -> str | list[str] | None:
    return columns[0] if columns and len(columns) == 1 else columns or None


def _class_weight(value: str | None) -> str | dict[str, float] | None:
    if value is None or value == "balanced":
        return value
    try:
        return {label.strip(): float(weight) for label, weight in (pair.rsplit("=", 1) for pair in value.split(","))}
    except ValueError:
        raise BadParameter(
            f"{value!r} is neither balanced nor like spam=3,ham=1", param_hint="--class-weight"
        ) from None


@app.command()
def train(
    data: Data,
    output: options.ModelOutput,
    text: Text = None,
    label: Label = None,
    encoder: Annotated[str, Option(help="bag, lstm, gru or cnn.")] = "bag",
    dim: Annotated[int | None, Option(help="The size of an embedding.")] = None,
    ngrams: Annotated[int | None, Option(help="The longest run of words in a bag.")] = None,
    char_ngrams: Annotated[str | None, Option(metavar="N[,N]", help="Also runs of so many characters.")] = None,
    buckets: Annotated[int | None, Option(help="The most rows that the n-grams share.")] = None,
    min_count: Annotated[int, Option(help="Rarer words are unknown.")] = 1,
    lowercase: options.Lowercase = True,
    punctuation: options.Punctuation = "split",
    embeddings: Annotated[Path | None, Option(help="A file of pretrained word vectors.")] = None,
    class_weight: Annotated[str | None, Option(metavar="balanced|LABEL=W,...", help="Weights of the losses.")] = None,
    multilabel: Annotated[bool, Option("--multilabel", help="Give each label a probability of its own.")] = False,
    separator: Separator = None,
    hidden: Annotated[int | None, Option(help="The width of a recurrent layer, or the filters of each width.")] = None,
    layers: Annotated[int | None, Option(help="The number of recurrent layers.")] = None,
    dropout: Annotated[float | None, Option(help="The share of features that each step leaves out.")] = None,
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
    """Train on DATA; - is standard input."""
    from pydl.models.classify.design import DEFAULT_TOKENIZER

    held = options.path_or_fraction(valid)
    check_model_output(output, data, checkpoint, embeddings, Path(held) if isinstance(held, str) else None)
    model = pydl.models.TextClassifier(
        encoder,
        dim=dim,
        ngrams=ngrams,
        char_ngrams=options.integers("--char-ngrams", char_ngrams, ","),
        buckets=buckets,
        min_count=min_count,
        tokenizer=options.tokenizer(lowercase, punctuation, DEFAULT_TOKENIZER),
        embeddings=embeddings,
        class_weight=_class_weight(class_weight),
        multilabel=multilabel,
        hidden=hidden,
        layers=layers,
        dropout=dropout,
        epochs=epochs,
        batch_size=batch_size,
        lr=lr,
        seed=seed,
        device=device,
    )
    layout: dict[str, Any] = {"text": text, "label": _label(label), "separator": separator, "encoding": encoding}
    model.fit(data, valid=held, patience=patience, checkpoint=checkpoint, verbose=not quiet, **layout)
    model.save(output)


@app.command()
def predict(
    model: options.ModelFile,
    data: Annotated[Path, Argument(help="A text a line, or a CSV or TSV file; - is standard input.")],
    output: options.TableOutput = STANDARD_STREAM,
    id: Annotated[str | None, Option(metavar="COLUMN", help="A column to copy to the output.")] = None,
    text: Text = None,
    k: Top = None,
    threshold: Threshold = None,
    proba: options.Proba = False,
    verbatim: Annotated[
        bool, Option("--verbatim", help="Put no apostrophe before cells that a spreadsheet would run as formulas.")
    ] = False,
    encoding: options.Encoding = None,
    device: options.Device = "cpu",
) -> None:
    """Write a CSV row for each text of DATA, in its order. The columns default to those of the training table."""
    from pydl.models.classify.submission import prediction_table

    check_output(output, model, data)
    classifier = pydl.models.TextClassifier.load(model, device=device)
    header, rows = prediction_table(
        classifier, data, id=id, text=text, encoding=encoding, k=k, threshold=threshold, proba=proba
    )
    write_table(output, header, rows, ids=id is not None, verbatim=verbatim)


@app.command()
def evaluate(
    model: options.ModelFile,
    data: Data,
    text: Text = None,
    label: Label = None,
    separator: Separator = None,
    k: Top = None,
    threshold: Threshold = None,
    json: options.Json = False,
    encoding: options.Encoding = None,
    device: options.Device = "cpu",
) -> None:
    """Print the accuracy, precision, recall, F1 and loss on DATA."""
    classifier = pydl.models.TextClassifier.load(model, device=device)
    layout: dict[str, Any] = {"text": text, "label": _label(label), "separator": separator, "encoding": encoding}
    print_scores(classifier.evaluate(data, k=k, threshold=threshold, **layout), json)
