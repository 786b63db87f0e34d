"""`pydl lm train|predict|evaluate|generate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option, Typer

import pydl
from pydl.cli import language, options
from pydl.cli.output import STANDARD_STREAM, check_model_output, check_output, print_scores

if TYPE_CHECKING:
    from pydl.models.language.base import LanguageModel

app = Typer(help="Recurrent language models.", rich_markup_mode=None)

NGram = Annotated[Path | None, Option(help="An n-gram model to interpolate with.")]
Weight = Annotated[float | None, Option(help="The n-gram model's share. Default: 0.5.")]


@app.command()
def train(
    text: language.Text,
    output: options.ModelOutput,
    cell: Annotated[str, Option(help="lstm, gru or rnn.")] = "lstm",
    unit: language.Unit = "word",
    hidden: Annotated[int, Option(help="The width of the embedding and of each layer.")] = 256,
    layers: Annotated[int, Option(help="The number of recurrent layers.")] = 1,
    tied: Annotated[bool, Option("--tied/--untied", help="Whether the output layer is the embedding.")] = True,
    dropout: Annotated[float | None, Option(help="Dropout before and after each recurrent layer.")] = None,
    bptt: Annotated[int, Option(help="How many tokens a gradient flows back through.")] = 35,
    clip: Annotated[float, Option(help="The largest norm of a step's gradient; 0 for no limit.")] = 0.25,
    min_count: language.MinCount = 1,
    max_vocab: language.MaxVocab = None,
    lowercase: options.Lowercase = False,
    punctuation: options.Punctuation = "keep",
    column: options.Column = None,
    encoding: options.Encoding = None,
    epochs: options.Epochs = None,
    batch_size: options.BatchSize = None,
    lr: options.LearningRate = None,
    weight_decay: Annotated[float | None, Option(help="AdamW's weight decay.")] = None,
    valid: options.Valid = None,
    patience: options.Patience = None,
    checkpoint: options.Checkpoint = None,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    quiet: options.Quiet = False,
) -> None:
    """Train on TEXT."""
    check_model_output(output, text, checkpoint, None if valid is None else Path(valid))
    model = pydl.models.RecurrentLM(
        cell,
        unit=unit,
        hidden=hidden,
        layers=layers,
        tied=tied,
        dropout=dropout,
        bptt=bptt,
        clip=clip or None,
        min_count=min_count,
        max_vocab=max_vocab,
        tokenizer=options.tokenizer(lowercase, punctuation),
        epochs=epochs,
        batch_size=batch_size,
        lr=lr,
        weight_decay=weight_decay,
        seed=seed,
        device=device,
    )
    held = options.path_or_fraction(valid)
    model.fit(text, held, column=column, encoding=encoding, patience=patience, checkpoint=checkpoint, verbose=not quiet)
    model.save(output)


def _load(path: Path, device: str, ngram: Path | None, weight: float | None, seed: int | None = 0) -> "LanguageModel":
    if ngram is None and weight is not None:
        raise BadParameter("it needs --ngram", param_hint="--weight")
    model = pydl.models.RecurrentLM.load(path, device=device, seed=seed)
    if ngram is None:
        return model
    from pydl.models.language.ngram import NGramLM, is_arpa

    # An ARPA file does not say how its text was split.
    splitting = {"tokenizer": model.tokenizer, "unit": model.unit} if is_arpa(ngram) else {}
    return model.interpolate(NGramLM.load(ngram, **splitting), 0.5 if weight is None else weight)


@app.command()
def predict(
    model: options.ModelFile,
    text: language.Text,
    output: options.TableOutput = STANDARD_STREAM,
    k: language.Next = None,
    ngram: NGram = None,
    weight: Weight = None,
    column: options.Column = None,
    encoding: options.Encoding = None,
    device: options.Device = "cpu",
) -> None:
    """Write a CSV row with the log10 probability of each line."""
    check_output(output, model, text, ngram)
    language.predict(_load(model, device, ngram, weight), text, output, k, column=column, encoding=encoding)


@app.command()
def evaluate(
    model: options.ModelFile,
    text: language.Text,
    independent: Annotated[bool, Option("--independent", help="Read each line without those before it.")] = False,
    ngram: NGram = None,
    weight: Weight = None,
    column: options.Column = None,
    encoding: options.Encoding = None,
    json: options.Json = False,
    device: options.Device = "cpu",
) -> None:
    """Print the perplexity of TEXT."""
    loaded = _load(model, device, ngram, weight)
    print_scores(loaded.evaluate(text, independent=independent, column=column, encoding=encoding), json)


@app.command()
def generate(
    model: options.ModelFile,
    prompt: language.Prompt = "",
    count: language.Count = 1,
    max_tokens: language.MaxTokens = 200,
    temperature: language.Temperature = 1.0,
    top_k: language.TopK = None,
    ngram: NGram = None,
    weight: Weight = None,
    seed: language.SampleSeed = None,
    device: options.Device = "cpu",
) -> None:
    """Print sampled sentences."""
    loaded = _load(model, device, ngram, weight, seed)
    language.generate(loaded, prompt, count, max_tokens=max_tokens, temperature=temperature, top_k=top_k)
