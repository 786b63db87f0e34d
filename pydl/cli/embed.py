"""`pydl embed train|similar|analogy|cluster|plot|evaluate|convert`."""

import inspect
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option, Typer

import pydl
from pydl.cli import options
from pydl.cli.output import STANDARD_STREAM, check_model_output, check_output, print_scores, write_lines, write_table

if TYPE_CHECKING:
    from pydl.models import Embeddings

app = Typer(help="Train and explore word vectors.", rich_markup_mode=None)

_PLOTTED = 200

Vectors = Annotated[Path, Argument(help="A word2vec, GloVe or .safetensors file; - is text on standard input.")]
VectorsOutput = Annotated[Path, Option("--output", "-o", help="A .bin, .txt, .vec or .safetensors file to write.")]
Header = Annotated[bool, Option("--header/--no-header", help="Text without the header is GloVe's format.")]
Limit = Annotated[int | None, Option(min=1, help="Use only this many words from the start of the file.")]
Top = Annotated[int, Option("--topn", "-n", min=1, help="How many words to print.")]
LayoutSeed = Annotated[int, Option("--seed", min=0, help="Decides the random start.")]


def _load(vectors: Path, limit: int | None, encoding: str | None) -> "Embeddings":
    path = "/dev/stdin" if vectors == STANDARD_STREAM else vectors
    return pydl.models.Embeddings.load(path, limit=limit, encoding=encoding)


def _check_vectors_output(output: Path, header: bool, *inputs: Path | None) -> None:
    from pydl.models.embeddings.table import output_format

    check_model_output(output, *inputs)
    output_format(output, header=header)


def _print_words(neighbours: list[tuple[str, float]]) -> None:
    write_lines(STANDARD_STREAM, (f"{word}\t{cosine:.4f}" for word, cosine in neighbours))


def _given(flags: dict[str, Any], known: Iterable[str], mode: str | None) -> dict[str, Any]:
    """The flags that were set, all of which must be `known` to this mode."""
    given = {name: value for name, value in flags.items() if value is not None}
    if unknown := given.keys() - known:
        raise BadParameter(f"it does not apply to --mode {mode or 'skipgram'}", param_hint=f"--{min(unknown)}")
    return given


def _trainer(mode: str | None, start: Path | None, given: dict[str, Any]) -> Any:
    """A new model or the one in `start`, with the options that were given."""
    if mode not in (None, "skipgram", "cbow", "counts"):
        raise BadParameter(f"{mode!r} is not skipgram, cbow or counts", param_hint="--mode")
    trainer = pydl.models.CountEmbeddings if mode == "counts" else pydl.models.Word2Vec
    given = _given(given | {"mode": None if mode == "counts" else mode}, inspect.signature(trainer).parameters, mode)
    return trainer(**given) if start is None else trainer.load(start, **given)


@app.command()
def train(
    corpus: Annotated[Path, Argument(help="Text with a sentence a line, or a table; - is standard input.")],
    output: VectorsOutput,
    mode: Annotated[str | None, Option(help="skipgram (default), cbow, or counts for PPMI and SVD.")] = None,
    dim: Annotated[int | None, Option(help="Values in a vector. Default: 100.")] = None,
    window: Annotated[int | None, Option(help="The farthest word that is context. Default: 5.")] = None,
    min_count: Annotated[int | None, Option(help="Drop words that are rarer than this. Default: 5.")] = None,
    max_vocab: Annotated[int | None, Option(help="Keep at most this many of the commonest words.")] = None,
    loss: Annotated[str | None, Option(help="negative (sampling; default) or softmax.")] = None,
    negative: Annotated[int | None, Option(help="Noise words for each true one. Default: 5.")] = None,
    sample: Annotated[float | None, Option(help="Thin out words above this frequency. Default: 0.001.")] = None,
    smoothing: Annotated[float | None, Option(help="For counts: the power of contexts' counts. Default: 0.75.")] = None,
    power: Annotated[float | None, Option(help="For counts: the power of the singular values. Default: 0.5.")] = None,
    epochs: options.Epochs = None,
    lr: options.LearningRate = None,
    valid: options.Valid = None,
    patience: options.Patience = None,
    checkpoint: options.Checkpoint = None,
    lowercase: options.Lowercase = None,
    punctuation: options.Punctuation = None,
    column: options.Column = None,
    encoding: options.Encoding = None,
    header: Header = True,
    model: Annotated[Path | None, Option(help="Also write the whole model here, to train it further.")] = None,
    start: Annotated[Path | None, Option("--from", help="Train this file from --model further.")] = None,
    seed: Annotated[int | None, Option(help="Decides the initial vectors and the sampling. Default: 0.")] = None,
    device: options.Device = "cpu",
    quiet: options.Quiet = False,
) -> None:
    """Train word vectors on CORPUS."""
    sources = corpus, checkpoint, None if valid is None else Path(valid)
    _check_vectors_output(output, header, *sources, model, start)
    if model is not None:
        check_model_output(model, *sources)
    given = {
        "dim": dim,
        "window": window,
        "min_count": min_count,
        "max_vocab": max_vocab,
        "loss": loss,
        "negative": negative,
        "sample": sample,
        "smoothing": smoothing,
        "power": power,
        "epochs": epochs,
        "lr": lr,
        "seed": seed,
        "device": None if device == "cpu" else device,
    }
    trainer = _trainer(mode, start, given)
    trainer.set_params(tokenizer=options.tokenizer(lowercase, punctuation, trainer.tokenizer))
    run = {"valid": options.path_or_fraction(valid), "patience": patience, "checkpoint": checkpoint}
    run = _given(run, () if mode == "counts" else run, mode)
    (trainer.partial_fit if start else trainer.fit)(corpus, column=column, encoding=encoding, verbose=not quiet, **run)
    # The model goes first, since its format takes any word.
    if model is not None:
        trainer.save(model)
    trainer.embeddings.save(output, header=header)


@app.command()
def similar(
    vectors: Vectors,
    words: Annotated[list[str], Argument(help="Words to add up. Put -- before one that starts with a hyphen.")],
    minus: Annotated[list[str] | None, Option(metavar="WORD", help="A word to subtract; can be repeated.")] = None,
    topn: Top = 10,
    limit: Limit = None,
    encoding: options.Encoding = None,
) -> None:
    """Print the words nearest to the sum of WORDS, with their cosines."""
    _print_words(_load(vectors, limit, encoding).most_similar(words, minus, topn))


@app.command()
def analogy(
    vectors: Vectors, a: str, b: str, c: str, topn: Top = 10, limit: Limit = None, encoding: options.Encoding = None
) -> None:
    """A is to B as C is to what? Print the words nearest to B - A + C."""
    _print_words(_load(vectors, limit, encoding).analogy(a, b, c, topn))


@app.command()
def cluster(
    vectors: Vectors,
    classes: Annotated[int, Option("--classes", "-k", min=1, help="How many classes to make.")],
    output: options.TableOutput = STANDARD_STREAM,
    limit: Limit = None,
    seed: LayoutSeed = 0,
    encoding: options.Encoding = None,
) -> None:
    """Write a CSV row with the class of each word, class by class."""
    check_output(output, vectors)
    found = _load(vectors, limit, encoding).cluster(classes, seed=seed)
    write_table(output, ["word", "class"], sorted(found.items(), key=lambda row: row[1]))


@app.command()
def plot(
    vectors: Vectors,
    output: Annotated[Path, Option("--output", "-o", help="A .png, .svg, .pdf or .jpg file to write.")],
    words: Annotated[list[str] | None, Argument(help="The words to draw; by default the first 200.")] = None,
    method: Annotated[str, Option(help="tsne or pca.")] = "tsne",
    perplexity: Annotated[float | None, Option(help="About how many neighbours t-SNE keeps. Default: 30.")] = None,
    clusters: Annotated[int | None, Option("--clusters", "-k", min=1, help="Colour this many classes.")] = None,
    title: Annotated[str, Option(help="A line above the map.")] = "",
    limit: Limit = None,
    seed: LayoutSeed = 0,
    encoding: options.Encoding = None,
) -> None:
    """Draw a map on which similar words lie together."""
    if output == STANDARD_STREAM:
        raise BadParameter("a picture needs a file", param_hint="--output")
    check_output(output, vectors)
    table = _load(vectors, limit if words else limit or _PLOTTED, encoding)
    table.plot(
        words or len(table), output, method=method, perplexity=perplexity, clusters=clusters, title=title, seed=seed
    )


@app.command()
def evaluate(
    vectors: Vectors,
    analogies: Annotated[Path | None, Option(help="Lines of four words, as in questions-words.txt.")] = None,
    similarity: Annotated[Path | None, Option(help="Rows of two words and a score, as in WordSim-353.")] = None,
    columns: Annotated[str | None, Option(metavar="A,B,SCORE", help="Which to use, if --similarity has more.")] = None,
    limit: Limit = 300_000,
    match_case: Annotated[bool, Option("--match-case", help="Tell upper from lower case.")] = False,
    json: options.Json = False,
    encoding: options.Encoding = None,
) -> None:
    """Print the accuracy on analogies, the correlation with people's scores, or both."""
    if analogies is None and similarity is None:
        raise BadParameter("there is nothing to evaluate on", param_hint="--analogies or --similarity")
    table, names = _load(vectors, limit, encoding), columns.split(",") if columns else None
    rules = {"restrict_vocab": limit, "case_insensitive": not match_case, "encoding": encoding}
    print_scores(table.evaluate(analogies, similarity, columns=names, **rules), json)


@app.command()
def convert(
    vectors: Vectors,
    output: VectorsOutput,
    header: Header = True,
    limit: Limit = None,
    encoding: options.Encoding = None,
) -> None:
    """Write VECTORS in the format of the output's suffix."""
    _check_vectors_output(output, header, vectors)
    _load(vectors, limit, encoding).save(output, header=header)
