"""What the language models that learn from a corpus share: their tokens, vocabulary and validation data."""

import dataclasses
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from pydl.models.base import Model, plain
from pydl.models.checks import check_choice, check_integer
from pydl.models.language.base import END, UNKNOWN, LanguageModel, name_of
from pydl.models.seeding import hold_out
from pydl.text import Block, Tokenizer, Vocabulary, WordCounter, as_tokenizer
from pydl.text.corpus import is_frame, is_path
from pydl.text.tokenizer import FunctionTokenizer


class TrainedLM(LanguageModel, Model):
    """A language model with `fit`, `save` and `load`."""

    unit: str
    tokenizer: Any
    min_count: int
    max_vocab: int | None
    # The options that only `fit` can change. A trained model keeps their values in `_design`.
    _fixed: ClassVar[tuple[str, ...]]
    _design: dict[str, Any]
    _vocabulary: Vocabulary

    def _check_text_options(self) -> None:
        check_choice("unit", self.unit, ("word", "char"))
        check_integer("min_count", self.min_count, optional=False)
        check_integer("max_vocab", self.max_vocab)
        if isinstance(as_tokenizer(self.tokenizer), FunctionTokenizer) and self.unit == "char":
            raise ValueError("a function given as tokenizer decides the tokens itself, so unit='char' does not apply")

    @property
    def vocabulary(self) -> Vocabulary:
        self._check_fitted()
        return self._vocabulary

    def _splitter(self) -> Tokenizer:
        self._check_fitted()
        splitter = as_tokenizer(self.tokenizer)
        return splitter if self._design["unit"] == "word" else dataclasses.replace(splitter, unit="char")

    def _learn_words(
        self, data: Any, valid: Any, column: str | None, encoding: str | None, seed: int, further: bool
    ) -> tuple[Block, Block | None]:
        """Take on the vocabulary of a corpus, or add to it. Gives the training and the validation text."""
        design = {name: plain(getattr(self, name)) for name in self._fixed}
        for name in self._fixed if further else ():
            if design[name] != self._design[name]:
                raise ValueError(f"the model was trained with {name}={self._design[name]!r}; only fit can change that")
        self._design, self._fitted = design, True
        vars(self).pop("_rng", None)  # so that the samples of a model follow from its seed alone

        counter = WordCounter()
        text = self._corpus(data, column, encoding).encode(counter, end=-1)
        counted = counter.vocabulary()
        if not len(counted):
            raise ValueError(f"{name_of(data)} has no words to train on")
        self._vocabulary = self._choose_words(counted, self._vocabulary if further else None)
        # The end of a sentence, -1, picks the last entry.
        final_ids = np.append(self._vocabulary.ids(counted, unknown=UNKNOWN), np.int32(END))
        text = self._check_markers(text._replace(ids=final_ids[text.ids]), self._vocabulary, data)

        if valid is None:
            return text, None
        if isinstance(valid, Real):
            held = hold_out(valid, np.zeros(len(text.offsets) - 1, np.int8), seed)
            return text.take(np.flatnonzero(~held)), text.take(np.flatnonzero(held))
        of_table = is_path(valid) or is_frame(valid)
        validation = self._read(valid, column if of_table else None, encoding if is_path(valid) else None)
        if not len(validation.ids):
            raise ValueError("valid has no sentences")
        return text, validation

    def _choose_words(self, counted: Vocabulary, earlier: Vocabulary | None) -> Vocabulary:
        """The words so far, and the commonest new ones that the options allow."""
        special = ("<unk>", *self._markers)
        first = special if earlier is None else earlier.words
        limit = None if self.max_vocab is None else max(len(first), len(special) + self.max_vocab)
        chosen = counted.prune(self.min_count, limit, first=first)
        if earlier is not None:
            return earlier.merged(chosen)
        if self.min_count > counted.counts.max():
            raise ValueError(f"no word occurs min_count={self.min_count} times")
        return chosen

    def _text_state(self) -> dict[str, Any]:
        return {"design": self._design, "vocabulary": self._vocabulary.state()}

    def _restore_text(self, state: dict[str, Any]) -> None:
        self._design = {name: state["design"][name] for name in self._fixed}
        self._vocabulary = Vocabulary.from_state(state["vocabulary"])
