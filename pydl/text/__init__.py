"""From files and strings to tokens and ids."""

from pydl.text.corpus import Block, Corpus
from pydl.text.features import bag_of_words, hash_ngrams, one_hot
from pydl.text.files import open_text
from pydl.text.labelled import Labelled, read_labelled
from pydl.text.tables import read_columns
from pydl.text.tokenizer import Tokenizer, as_tokenizer
from pydl.text.vocabulary import Vocabulary, WordCounter

__all__ = [
    "Block",
    "Corpus",
    "Labelled",
    "Tokenizer",
    "Vocabulary",
    "WordCounter",
    "as_tokenizer",
    "bag_of_words",
    "hash_ngrams",
    "one_hot",
    "open_text",
    "read_columns",
    "read_labelled",
]
