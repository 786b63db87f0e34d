"""From files and strings to tokens and ids."""

from typing import TYPE_CHECKING, Any

from pydl.text.conll import read_conll
from pydl.text.corpus import Block, Corpus
from pydl.text.features import bag_of_words, hash_ngrams, one_hot
from pydl.text.files import open_text
from pydl.text.labelled import Labelled, read_labelled
from pydl.text.parallel import Parallel, read_parallel, read_sentences
from pydl.text.pharaoh import Alignment, read_alignments, write_alignments
from pydl.text.tables import read_columns
from pydl.text.tokenizer import Tokenizer, as_tokenizer
from pydl.text.vocabulary import Vocabulary, WordCounter

__all__ = [
    "Alignment",
    "Block",
    "Corpus",
    "Labelled",
    "Parallel",
    "Splitter",
    "Tokenizer",
    "Vocabulary",
    "WordCounter",
    "as_tokenizer",
    "bag_of_words",
    "hash_ngrams",
    "one_hot",
    "open_text",
    "read_alignments",
    "read_columns",
    "read_conll",
    "read_labelled",
    "read_parallel",
    "read_sentences",
    "write_alignments",
]

if TYPE_CHECKING:
    from pydl.text.treebank import Splitter
else:

    def __getattr__(name: str) -> Any:
        # Compiling its patterns would slow the start of every text command.
        if name != "Splitter":
            raise AttributeError(f"module 'pydl.text' has no attribute {name!r}")
        from pydl.text.treebank import Splitter

        return Splitter
