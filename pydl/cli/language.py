"""What `pydl lm` and `pydl ngram` share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from pydl.cli.output import STANDARD_STREAM, write_lines, write_table

if TYPE_CHECKING:
    from pydl.models.language.base import LanguageModel

Text = Annotated[Path, Argument(help="A sentence on each line, or a CSV or TSV file; - is standard input.")]
Unit = Annotated[str, Option(help="word or char.")]
MinCount = Annotated[int, Option(help="Rarer words count as <unk>.")]
MaxVocab = Annotated[int | None, Option(help="Keep only this many words; the others count as <unk>.")]
Next = Annotated[int | None, Option("--next", metavar="K", help="List the K likeliest tokens after each line instead.")]
Prompt = Annotated[str, Argument(help="The beginning of the sentence.")]
Count = Annotated[int, Option("--count", "-n", min=0, help="The number of sentences.")]
MaxTokens = Annotated[int, Option(help="End a sentence after this many new tokens.")]
Temperature = Annotated[float, Option(help="Below 1 favours likely tokens; 0 takes the likeliest.")]
TopK = Annotated[int | None, Option(help="Draw from only this many of the likeliest tokens.")]
SampleSeed = Annotated[int | None, Option(help="The same seed gives the same sentences. Default: a new one.")]


def predict(model: "LanguageModel", text: Path, output: Path, k: int | None, **reading: Any) -> None:
    """A table of each line's score, or of its `k` likeliest continuations."""
    if k is None:
        scores = model.score(text, **reading)
        write_table(output, ["line", "log10"], ((line, round(score, 5)) for line, score in enumerate(scores, 1)))
        return
    rows = (
        (line, word, f"{probability:.6g}")
        for line, tokens in enumerate(model._corpus(text, **reading), 1)
        for word, probability in model.next_words(tokens, k)
    )
    write_table(output, ["line", "token", "probability"], rows)


def generate(model: "LanguageModel", prompt: str, count: int, **sampling: Any) -> None:
    """Print `count` sentences."""
    for _ in range(count):
        write_lines(STANDARD_STREAM, [model.generate(prompt, **sampling)])
