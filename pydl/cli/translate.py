"""`pydl translate train|predict|evaluate|plot|phrases`."""

import inspect
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option, Typer

import pydl
from pydl.cli import options
from pydl.cli.output import STANDARD_STREAM, check_model_output, check_output, print_scores, write_lines, write_table
from pydl.cli.phrases import phrases

app = Typer(help="Translation, and other tasks that turn one text into another.", rich_markup_mode=None)

Source = Annotated[
    Path,
    Argument(
        metavar="SOURCE", help="A sentence on each line. Alone: lines of `source ||| target`, or a table of both sides."
    ),
]
Columns = Annotated[
    tuple[str, str] | None, Option(metavar="SOURCE TARGET", help="The columns of a table. Default: source target.")
]
Others = Annotated[
    list[Path] | None, Option("--ensemble", metavar="MODEL", help="One more neural model to search with; repeatable.")
]
Beam = Annotated[int | None, Option(help="Hypotheses kept; 1 is greedy. Default: 12, or for phrases the model's own.")]
LengthPenalty = Annotated[
    float | None, Option(help="Neural: rank by log probability over this power of the length. Default: 1.")
]
MaxLength = Annotated[int | None, Option(help="Neural: the most tokens of an output.")]


def _given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def _check_flags(function: Any, given: dict[str, Any], what: str) -> None:
    """Raise if `function` lacks one of the arguments `given`."""
    if foreign := given.keys() - inspect.signature(function).parameters.keys():
        raise BadParameter(f"it does not apply to {what}", param_hint=f"--{min(foreign).replace('_', '-')}")


def _ngram(path: Path, tokenizer: Any) -> Any:
    from pydl.models.language.ngram import NGramLM, is_arpa

    # An ARPA file does not say how its text was split.
    return NGramLM.load(path, tokenizer=tokenizer) if is_arpa(path) else NGramLM.load(path)


@app.command()
def train(
    source: Source,
    output: options.ModelOutput,
    target: Annotated[Path | None, Argument(metavar="[TARGET]", help="The translation of each line.")] = None,
    method: Annotated[str, Option(help="neural or phrases.")] = "neural",
    valid: Annotated[
        list[str] | None,
        Option(metavar="PATH|FRACTION", help="A file of pairs or a share to hold out; twice for source and target."),
    ] = None,
    cell: Annotated[str | None, Option(help="lstm (default) or gru.")] = None,
    attention: Annotated[str | None, Option(help="additive (default), dot or none.")] = None,
    reverse_source: Annotated[
        bool | None, Option("--reverse-source/--forward-source", help="Default: reversed only without attention.")
    ] = None,
    hidden: Annotated[int | None, Option(help="The width of the embeddings and of each layer. Default: 256.")] = None,
    layers: Annotated[int | None, Option(help="The depth of each side. Default: 2.")] = None,
    dropout: Annotated[float | None, Option(help="Dropout before each layer.")] = None,
    label_smoothing: Annotated[float | None, Option(help="Default: 0.1.")] = None,
    min_count: Annotated[int | None, Option(help="Rarer words are unknown.")] = None,
    max_vocab: Annotated[int | None, Option(help="The most words of each side. Default: 30000.")] = None,
    epochs: options.Epochs = None,
    batch_size: options.BatchSize = None,
    lr: options.LearningRate = None,
    weight_decay: Annotated[float | None, Option(help="AdamW's weight decay. Default: 0.1.")] = None,
    patience: options.Patience = None,
    checkpoint: options.Checkpoint = None,
    device: Annotated[str | None, Option(help="cpu (default), cuda or cuda:N.")] = None,
    max_phrase: Annotated[int | None, Option(help="Phrases: the most words of a phrase.")] = None,
    order: Annotated[int | None, Option(help="Phrases: the order of the n-gram model.")] = None,
    distortion_limit: Annotated[int | None, Option(help="Phrases: the longest jump in the source.")] = None,
    table_limit: Annotated[int | None, Option(help="Phrases: the most translations of a phrase.")] = None,
    beam: Annotated[int | None, Option(help="Phrases: the hypotheses kept, in tuning and by default later.")] = None,
    tuning_rounds: Annotated[int | None, Option(help="Phrases: the rounds of tuning on --valid.")] = None,
    alignments: Annotated[Path | None, Option(help="Phrases: the pairs' word alignments, as i-j links.")] = None,
    ngram: Annotated[Path | None, Option(help="Phrases: an n-gram model of the target language.")] = None,
    lowercase: options.Lowercase = False,
    punctuation: options.Punctuation = "keep",
    columns: Columns = None,
    encoding: options.Encoding = None,
    seed: options.Seed = 0,
    quiet: options.Quiet = False,
) -> None:
    """Train on SOURCE and TARGET."""
    if method not in ("neural", "phrases"):
        raise BadParameter(f"{method!r} is neither neural nor phrases", param_hint="--method")
    if valid and len(valid) > 2:
        raise BadParameter("give it once, or once for the source and once for the target", param_hint="--valid")
    check_model_output(output, source, target, checkpoint, alignments, ngram, *map(Path, valid or ()))
    design = _given(
        cell=cell,
        attention=attention,
        reverse_source=reverse_source,
        hidden=hidden,
        layers=layers,
        dropout=dropout,
        label_smoothing=label_smoothing,
        min_count=min_count,
        max_vocab=max_vocab,
        epochs=epochs,
        batch_size=batch_size,
        lr=lr,
        weight_decay=weight_decay,
        device=None if device == "cpu" else device,
        max_phrase=max_phrase,
        order=order,
        distortion_limit=distortion_limit,
        table_limit=table_limit,
        beam=beam,
        tuning_rounds=tuning_rounds,
        tokenizer=options.tokenizer(lowercase, punctuation),
        seed=seed,
    )
    run, parts = _given(patience=patience, checkpoint=checkpoint), _given(alignments=alignments, ngram=ngram)
    if attention == "none":
        design["attention"] = None
    kind: Any = pydl.models.Translator if method == "neural" else pydl.models.PhraseTranslator
    _check_flags(kind, design | (parts if method == "neural" else run), f"--method {method}")
    if method == "neural":
        run["verbose"] = not quiet
    else:
        design["verbose"] = not quiet
        run = _given(alignments=alignments, language_model=ngram and _ngram(ngram, design.get("tokenizer")))
    held = None if not valid else options.path_or_fraction(valid[0]) if len(valid) == 1 else tuple(valid)
    kind(**design).fit(source, target, held, columns=columns, encoding=encoding, **run).save(output)


def _load(path: Path, others: list[Path] | None, device: str, **search: Any) -> tuple[Any, dict[str, Any]]:
    """The model of whichever kind the file holds, and those of the flags `search` that were given."""
    document, search = pydl.load(path, map_location="cpu"), _given(**search)
    if isinstance(document, dict) and document.get("kind") == "PhraseTranslator":
        kind = pydl.models.PhraseTranslator
        neural = _given(ensemble=others or None, device=None if device == "cpu" else device)
        _check_flags(kind.predict, search | neural, "a model of phrases")
        return kind._from_document(document, path, {}), search
    model = pydl.models.Translator._from_document(document, path, {"device": device})
    if not others:
        return model, search
    return model.ensemble([model, *(model.load(other, device=device) for other in others)]), search


@app.command()
def predict(
    model: options.ModelFile,
    text: Annotated[Path, Argument(metavar="TEXT", help="A sentence on each line; - is standard input.")],
    output: Annotated[
        Path, Option("--output", "-o", help="The file to write; - is standard output, and .csv a table.")
    ] = STANDARD_STREAM,
    nbest: Annotated[int | None, Option(help="Write CSV rows of line, score and text, so many for each line.")] = None,
    beam: Beam = None,
    length_penalty: LengthPenalty = None,
    max_length: MaxLength = None,
    others: Others = None,
    column: options.Column = None,
    encoding: options.Encoding = None,
    device: options.Device = "cpu",
) -> None:
    """Write one line for each line of TEXT."""
    check_output(output, model, text, *(others or ()))
    loaded, search = _load(model, others, device, beam=beam, length_penalty=length_penalty, max_length=max_length)
    sentences = pydl.text.read_sentences(text, column=column, encoding=encoding)
    if nbest is None:
        # A model of characters can write, or copy, the line breaks within a table's cells.
        lines = (line.replace("\n", " ").replace("\r", " ") for line in loaded.predict(sentences, **search))
        if pydl.text.tables.is_table(output):
            write_table(output, ["text"], ([line] for line in lines))
        else:
            write_lines(output, lines)
    else:
        lists = enumerate(loaded.nbest(sentences, nbest, **search), 1)
        rows = ([number, round(score, 4), line] for number, best in lists for line, score in best)
        write_table(output, ["line", "score", "text"], rows)


@app.command()
def evaluate(
    model: options.ModelFile,
    source: Source,
    references: Annotated[
        list[Path] | None, Argument(metavar="[REFERENCE]...", help="One file of translations, or several.")
    ] = None,
    beam: Beam = None,
    length_penalty: LengthPenalty = None,
    max_length: MaxLength = None,
    others: Others = None,
    plot: Annotated[Path | None, Option(help="A picture of BLEU by the source's length, to write.")] = None,
    columns: Columns = None,
    encoding: options.Encoding = None,
    json: options.Json = False,
    device: options.Device = "cpu",
) -> None:
    """Print the BLEU of the translation of SOURCE."""
    if plot is not None:
        _check_picture(plot, model, source, *(references or ()), *(others or ()))
    loaded, search = _load(model, others, device, beam=beam, length_penalty=length_penalty, max_length=max_length)
    given = references[0] if references and len(references) == 1 else references or None
    scores = loaded.evaluate(source, given, columns=columns, encoding=encoding, **search)
    print_scores(scores, json)
    if plot is not None:
        pydl.plot.bleu_by_length(scores, path=plot)


def _check_picture(path: Path, *inputs: Path) -> None:
    from pydl.models.embeddings.analysis import require

    require("matplotlib")
    check_output(path, *inputs)
    pydl.plot.check_picture(path)


@app.command()
def plot(
    model: options.ModelFile,
    sentence: Annotated[str, Argument(metavar="SENTENCE", help="The text to translate.")],
    output: Annotated[Path, Option("--output", "-o", help="The picture to write: .png, .svg, .pdf or .jpg.")],
    device: options.Device = "cpu",
) -> None:
    """Draw where a neural model looks while it translates SENTENCE."""
    _check_picture(output, model)
    pydl.plot.attention(*pydl.models.Translator.load(model, device=device).attend(sentence), path=output)


app.command()(phrases)
