"""Ready models: `fit`, `predict`, `evaluate`, `save` and `load`."""

import importlib
from typing import TYPE_CHECKING, Any

# Each name's module, which is imported on first use so that one model does not pay for the others.
_HOMES = {
    "Captioner": "caption.captioner",
    "CountEmbeddings": "embeddings.counts",
    "DivergenceError": "training",
    "Embeddings": "embeddings.table",
    "ImageClassifier": "image.classifier",
    "InterpolatedLM": "language.mixture",
    "Model": "base",
    "NGramLM": "language.ngram",
    "NeuralModel": "neural",
    "NotFittedError": "base",
    "PhraseTranslator": "phrases.translator",
    "RecurrentLM": "language.recurrent",
    "Tagger": "tagging.tagger",
    "TextClassifier": "classify.classifier",
    "Translator": "translation.translator",
    "Word2Vec": "embeddings.word2vec",
    "WordAligner": "alignment.aligner",
}

if TYPE_CHECKING:
    from pydl.models.alignment.aligner import WordAligner as WordAligner
    from pydl.models.base import Model as Model
    from pydl.models.base import NotFittedError as NotFittedError
    from pydl.models.caption.captioner import Captioner as Captioner
    from pydl.models.classify.classifier import TextClassifier as TextClassifier
    from pydl.models.embeddings.counts import CountEmbeddings as CountEmbeddings
    from pydl.models.embeddings.table import Embeddings as Embeddings
    from pydl.models.embeddings.word2vec import Word2Vec as Word2Vec
    from pydl.models.image.classifier import ImageClassifier as ImageClassifier
    from pydl.models.language.mixture import InterpolatedLM as InterpolatedLM
    from pydl.models.language.ngram import NGramLM as NGramLM
    from pydl.models.language.recurrent import RecurrentLM as RecurrentLM
    from pydl.models.neural import NeuralModel as NeuralModel
    from pydl.models.phrases.translator import PhraseTranslator as PhraseTranslator
    from pydl.models.tagging.tagger import Tagger as Tagger
    from pydl.models.training import DivergenceError as DivergenceError
    from pydl.models.translation.translator import Translator as Translator
else:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'pydl.models' has no attribute {name!r}")
        return getattr(importlib.import_module(f"pydl.models.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
