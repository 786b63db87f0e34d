"""`pydl ngram train|predict|evaluate|generate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option, Typer

from pydl.cli import language, options
from pydl.cli.output import STANDARD_STREAM, check_model_output, check_output, print_scores

if TYPE_CHECKING:
    from pydl.models.language.ngram import NGramLM

app = Typer(help="N-gram language models.", rich_markup_mode=None)

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file written by train, or any .arpa file.")]
ArpaUnit = Annotated[str | None, Option(help="word (default) or char, for an ARPA file.")]


@app.command()
def train(
    text: language.Text,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write; ARPA if it ends in .arpa.")],
    order: Annotated[int, Option(help="The length of the longest n-grams.")] = 5,
    smoothing: Annotated[str, Option(help="kneser-ney, or none for ratios of counts.")] = "kneser-ney",
    unit: language.Unit = "word",
    min_count: language.MinCount = 1,
    max_vocab: language.MaxVocab = None,
    lowercase: options.Lowercase = False,
    punctuation: options.Punctuation = "keep",
    column: options.Column = None,
    encoding: options.Encoding = None,
    valid: Annotated[
        str | None, Option(metavar="PATH|FRACTION", help="Text to report the perplexity of, or a share to hold out.")
    ] = None,
    seed: Annotated[int, Option(help="Decides which sentences are held out.")] = 0,
    quiet: options.Quiet = False,
) -> None:
    """Estimate a model from TEXT."""
    from pydl.models.language.ngram import NGramLM

    check_model_output(output, text, None if valid is None else Path(valid))
    model = NGramLM(
        order,
        smoothing=None if smoothing.lower() == "none" else smoothing,
        unit=unit,
        min_count=min_count,
        max_vocab=max_vocab,
        tokenizer=options.tokenizer(lowercase, punctuation),
        seed=seed,
    )
    model.fit(text, options.path_or_fraction(valid), column=column, encoding=encoding, verbose=not quiet)
    model.save(output)


def _load(
    path: Path, unit: str | None, lowercase: bool | None, punctuation: str | None, seed: int | None = 0
) -> "NGramLM":
    """The flags say how to split text, which an ARPA file does not."""
    from pydl.models.language.ngram import NGramLM, is_arpa

    model = NGramLM.load(path, seed=seed, **({"unit": unit} if unit and is_arpa(path) else {}))
    if unit not in (None, model.unit):
        raise BadParameter(f"{path} was trained with --unit {model.unit}", param_hint="--unit")
    return model.set_params(tokenizer=options.tokenizer(lowercase, punctuation, model.tokenizer))


@app.command()
def predict(
    model: ModelFile,
    text: language.Text,
    output: options.TableOutput = STANDARD_STREAM,
    k: language.Next = None,
    unit: ArpaUnit = None,
    lowercase: options.Lowercase = None,
    punctuation: options.Punctuation = None,
    column: options.Column = None,
    encoding: options.Encoding = None,
) -> None:
    """Write a CSV row with the log10 probability of each line."""
    check_output(output, model, text)
    language.predict(_load(model, unit, lowercase, punctuation), text, output, k, column=column, encoding=encoding)


@app.command()
def evaluate(
    model: ModelFile,
    text: language.Text,
    unit: ArpaUnit = None,
    lowercase: options.Lowercase = None,
    punctuation: options.Punctuation = None,
    column: options.Column = None,
    encoding: options.Encoding = None,
    json: options.Json = False,
) -> None:
    """Print the perplexity of TEXT."""
    print_scores(_load(model, unit, lowercase, punctuation).evaluate(text, column=column, encoding=encoding), json)


@app.command()
def generate(
    model: ModelFile,
    prompt: language.Prompt = "",
    count: language.Count = 1,
    max_tokens: language.MaxTokens = 200,
    temperature: language.Temperature = 1.0,
    top_k: language.TopK = None,
    unit: ArpaUnit = None,
    lowercase: options.Lowercase = None,
    punctuation: options.Punctuation = None,
    seed: language.SampleSeed = None,
) -> None:
    """Print sampled sentences."""
    loaded = _load(model, unit, lowercase, punctuation, seed)
    language.generate(loaded, prompt, count, max_tokens=max_tokens, temperature=temperature, top_k=top_k)
