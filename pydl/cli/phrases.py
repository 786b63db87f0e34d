"""`pydl translate phrases`."""

from typing import Annotated

from typer import Argument

from pydl.cli import options
from pydl.cli.output import STANDARD_STREAM, check_output, write_table


def phrases(
    model: options.ModelFile,
    source: Annotated[str | None, Argument(metavar="[PHRASE]", help="List only this source phrase.")] = None,
    output: options.TableOutput = STANDARD_STREAM,
) -> None:
    """Write the phrase table of a model from --method phrases as CSV."""
    from pydl.models.phrases.search import DEFAULT_WEIGHTS
    from pydl.models.phrases.translator import PhraseTranslator

    check_output(output, model)
    rows = (
        [pair.source, pair.target, pair.occurrences, *(f"{p:.4g}" for p in (*pair[2:6], *pair.previous, *pair.next))]
        for pair in PhraseTranslator.load(model).phrases(source)
    )
    write_table(output, ["source", "target", "occurrences", *list(DEFAULT_WEIGHTS)[:10]], rows)
