"""`Captioner`."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import chain, compress
from numbers import Real
from typing import Any, NamedTuple, Self, Unpack

import numpy as np

import pydl
from pydl import Tensor, nn
from pydl._files import StrPath
from pydl.metrics import bleu_scores
from pydl.models.base import plain
from pydl.models.beam import beam_search, check_search
from pydl.models.caption.data import Captioned, Reader, listed_images
from pydl.models.caption.network import CaptionNetwork, feature_layers, feature_map
from pydl.models.caption.task import CaptionTask, Examples, choose_recipe
from pydl.models.checks import check_choice, check_integer, check_number
from pydl.models.image import architectures, augment, transfer
from pydl.models.image.inputs import Images, Normalizer, PixelFormat, as_size, to_device
from pydl.models.neural import NeuralModel, RunOptions
from pydl.models.seeding import Stream, hold_out, seeded
from pydl.models.translation.base import split
from pydl.models.translation.decoder import CELLS, Decoding, Memory
from pydl.models.translation.words import END, Packed, Words
from pydl.text import as_tokenizer, read_sentences
from pydl.vision.models import alexnet_features

BEAM = 3
_NETWORK_OPTIONS = ("cell", "attention", "hidden", "layers")
# Below this many captions, most words occur once.
_FEW_CAPTIONS = 1000
_MIN_COUNT = 5
# An encoder from ImageNet gets small images enlarged to this, which leaves at least 4x4 places to attend to.
_LEAST_SIDE = 128
# Between what a pretrained encoder can bear and what a new decoder needs.
_TUNING_RATE = 5e-4

Captions = list[list[list[str]]]


class Attended(NamedTuple):
    """A caption's words, their `weights` (words, h, w) over the feature map, and the `image` (C, H, W) as read."""

    words: list[str]
    weights: np.ndarray
    image: np.ndarray


class Captioner(NeuralModel):
    """Describes an image with a recurrent decoder that attends over a CNN's feature map. None suits the data.

    encoder: "cnn", a small one; "resnet18" or "alexnet"; or a module, of which a copy is used. A classifier is cut off
        before its dense layers if it is a Sequential or from `pydl.vision.models`; any other gives (N, C, h, w).
    weights: for "resnet18" or "alexnet", a file of ImageNet weights, or "DEFAULT" to download them.
    freeze: whether to leave the encoder as it is and compute its features once; by default if it is pretrained.
    augment: for an encoder that trains: True for random crops and flips, "crop" (as "auto"), "flip" or False.
    image_size: a side or (height, width) that every image is resized to.
    cell, attention, hidden, layers: the decoder's, as in `Translator`.
    min_count, max_vocab: rarer words, and those beyond that many, are never written.
    batch_size: the number of images in a step, each with all its captions.
    """

    kind = "Captioner"
    _network: CaptionNetwork
    _design: dict[str, Any]  # the options that only `fit` can change, as they were then
    _words: Words
    _longest: int

    def __init__(
        self,
        encoder: str | nn.Module = "cnn",
        *,
        weights: StrPath | None = None,
        freeze: bool | None = None,
        augment: bool | str = "auto",
        image_size: int | Sequence[int] | None = None,
        cell: str = "lstm",
        attention: str = "additive",
        hidden: int = 128,
        layers: int = 2,
        dropout: float | None = None,
        label_smoothing: float = 0.1,
        min_count: int | None = None,
        max_vocab: int | None = 10_000,
        tokenizer: Any = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        weight_decay: float = 0.1,
        seed: int | None = 0,
        device: str | pydl.device = "cpu",
    ) -> None:
        self.encoder = encoder
        self.weights = weights
        self.freeze = freeze
        self.augment = augment
        self.image_size = image_size
        self.cell = cell
        self.attention = attention
        self.hidden = hidden
        self.layers = layers
        self.dropout = dropout
        self.label_smoothing = label_smoothing
        self.min_count = min_count
        self.max_vocab = max_vocab
        self.tokenizer = tokenizer
        self.epochs = epochs
        self.batch_size = batch_size
        self.lr = lr
        self.weight_decay = weight_decay
        self.seed = seed
        self.device = device
        super().__init__()

    def _check_options(self) -> None:
        super()._check_options()
        transfer.check_source("encoder", self.encoder, self.weights, ["cnn"])
        check_choice("freeze", self.freeze, (True, False, None))
        check_choice("augment", self.augment, augment.CHOICES)
        check_choice("cell", self.cell, CELLS)
        check_choice("attention", self.attention, ("additive", "dot"))
        as_size(self.image_size)
        as_tokenizer(self.tokenizer)
        for name in ("hidden", "layers", "min_count", "max_vocab"):
            check_integer(name, getattr(self, name), optional=name not in _NETWORK_OPTIONS)
        for name in ("dropout", "label_smoothing"):
            check_number(name, getattr(self, name), below=1)
        check_number("weight_decay", self.weight_decay)

    def fit(
        self,
        images: Any,
        captions: Any = None,
        valid: Any = None,
        *,
        columns: Sequence[str] | None = None,
        encoding: str | None = None,
        **run: Unpack[RunOptions],
    ) -> Self:
        """Train from scratch on the folder of a data set, or on images and their captions.

        images: a folder, a file that lists images, a sequence of files or PIL images, or an array.
        captions: a file that pairs names with captions, or for each image a string or a list of them.
        valid: a fraction of the images, a path or `(images, captions)`; by default a data set's own split. The epoch of
            its best BLEU is kept.
        columns, encoding: a table's columns of images and of captions, and the files' encoding if not UTF-8.
        callbacks, checkpoint, patience, verbose: as for every model.
        """
        return self._fit(images, captions, valid, self._reader(columns, encoding), None, run, further=False)

    def partial_fit(
        self,
        images: Any,
        captions: Any = None,
        valid: Any = None,
        *,
        epochs: int | None = None,
        columns: Sequence[str] | None = None,
        encoding: str | None = None,
        **run: Unpack[RunOptions],
    ) -> Self:
        """Train further, for `epochs` if given. New words join the vocabulary, within `min_count` and `max_vocab`."""
        check_integer("epochs", epochs)
        return self._fit(images, captions, valid, self._reader(columns, encoding), epochs, run, further=self._fitted)

    def _reader(self, columns: Sequence[str] | None, encoding: str | None) -> Reader:
        return Reader(as_tokenizer(self.tokenizer), columns, encoding)

    def _fit(
        self, images: Any, captions: Any, valid: Any, reader: Reader, epochs: int | None, run: RunOptions, further: bool
    ) -> Self:
        with self._fitting(run, further=further) as seed:
            data = reader.read(images, captions, "train")
            data = data.without(held := reader.read_valid(valid, images, captions))
            design = {name: plain(getattr(self, name)) for name in _NETWORK_OPTIONS}
            if further:
                if changed := [name for name in design if design[name] != self._design[name]]:
                    name = changed[0]
                    raise ValueError(
                        f"the model was trained with {name}={self._design[name]!r}; only fit can change it"
                    )
                encoder, pixels = copy.deepcopy(self._network.encoder), self._format.convert(data.images)
            else:
                self._design = design
                with seeded(seed, Stream.WEIGHTS, 1):
                    encoder, pixels = self._new_encoder(data.images)
            self._settle_freezing(encoder, further)
            train = Captioned(pixels, data.captions)
            if isinstance(valid, Real):
                mask = hold_out(valid, np.zeros(len(pixels), np.int8), seed)
                train, held = (Captioned(pixels[part], list(compress(data.captions, part))) for part in (~mask, mask))
            self._learn_words(encoder, list(chain.from_iterable(train.captions)), seed, further)
            self._train(self._task(train, held, epochs, further), seed, validated=held is not None, **run)
        return self

    def _new_encoder(self, images: Images) -> tuple[nn.Module, np.ndarray]:
        """The encoder of the options, and the images in the format that is learnt for it."""
        size = as_size(self.image_size)
        if self.encoder == "cnn":
            self._origin = transfer.Origin("cnn")
            self._format, pixels = PixelFormat.learn(images, size)
            return architectures.build_encoder(self._format.shape), pixels
        network = transfer.source_network(self.encoder, self.weights)
        pretrained = self.weights is not None or transfer.is_pretrained(network)
        self._origin = transfer.Origin.of(network, pretrained)
        self._format, pixels = transfer.learn_format(network, pretrained, images, size, _LEAST_SIDE)
        return feature_layers(network), pixels

    def _settle_freezing(self, encoder: nn.Module, further: bool) -> None:
        trainable = any(parameter.requires_grad for parameter in encoder.parameters())
        frozen = not trainable or (self._origin.pretrained and not further) if self.freeze is None else self.freeze
        if frozen or not trainable:
            encoder.requires_grad_(not frozen)
        if frozen and self.augment not in ("auto", False):
            raise ValueError("augment does not apply to a frozen encoder, whose features are computed once")
        self._frozen = bool(frozen)
        self._origin = self._origin._replace(frozen=transfer.frozen_names(encoder))

    def _starts_pretrained(self) -> bool:
        return self._origin.name != "cnn"

    def _learn_words(self, encoder: nn.Module, captions: list[list[str]], seed: int, further: bool) -> None:
        """Take on the words of the captions, and a network for them that has all that was learnt so far."""
        before = self._network if further else None
        min_count = self.min_count or (1 if len(captions) < _FEW_CAPTIONS else _MIN_COUNT)
        self._words = Words.learn(captions, min_count, self.max_vocab, self._words if further else None)
        if not len(self._words.vocabulary):
            raise ValueError(f"no word of the captions occurs min_count={min_count} times")
        self._longest = max(self._longest if further else 0, *map(len, captions))
        blank = Normalizer(self._format, "cpu")(pydl.zeros(2, *self._format.shape))
        with pydl.no_grad():
            grid = feature_map(encoder.cpu().eval(), blank).shape[1:]
        self._assemble(encoder, grid, seed)
        if before is None:
            self._network.decoder.expect(self._words.encode(captions))
        else:
            self._network.inherit(before)

    def _assemble(self, encoder: nn.Module, grid: Sequence[int], seed: int = 0) -> None:
        self._adopt(lambda: CaptionNetwork(encoder, tuple(grid), len(self._words), **self._design), seed)

    def _features(self, pixels: Tensor) -> Tensor:
        return feature_map(self._network.encoder, Normalizer(self._format, pixels.device)(pixels))

    def _read(self, pixels: Tensor) -> Memory:
        return self._network.memory(self._features(pixels))

    def _chunks(self, images: Images) -> Iterator[Tensor]:
        self._network.eval()
        return (to_device(pixels, self._network.device) for pixels in self._format.chunks(images, self._format.rows))

    @pydl.no_grad()
    def _examples(self, pixels: np.ndarray, captions: Captions) -> Examples:
        features = None
        if self._frozen:
            features = np.empty((len(pixels), *self._network.grid), np.float32)
            for start in range(0, len(pixels), self._format.rows):
                rows = slice(start, start + self._format.rows)
                features[rows] = self._features(to_device(pixels[rows], self._network.device)).numpy(force=True)
        return Examples(pixels, features, captions, self._words)

    def _task(self, data: Captioned, held: Captioned | None, epochs: int | None, further: bool) -> CaptionTask:
        network, read = self._network, self._network.memory if self._frozen else self._read
        # Validation images that do not fit are found before the training images' features take their time.
        valid = held and self._examples(self._format.convert(held.images), held.captions)
        train = self._examples(np.asarray(data.images), data.captions)

        def valid_bleu() -> float:
            assert valid and held
            parts = np.array_split(valid.inputs, -(-len(valid.inputs) // self._format.rows))
            outputs = self._search((read(to_device(part, network.device)) for part in parts), 1)
            return _score(outputs, held.captions)["bleu"]

        usual = choose_recipe(train, self.hidden, self.batch_size, epochs or self.epochs, further)
        network.decoder.dropout.p = usual.dropout if self.dropout is None else float(self.dropout)
        tuned = self._origin.pretrained and not self._frozen
        lr = min(usual.lr, _TUNING_RATE) if tuned else usual.lr
        changes = False if self._frozen else self.augment
        return CaptionTask(
            network=network,
            read=read,
            train=train,
            valid=valid,
            valid_bleu=valid_bleu,
            words=self._words.names,
            augmentation=augment.Augmentation.choose(changes, self._format.shape[1:], usual.epochs, convolutional=True),
            epochs=usual.epochs,
            batch_size=usual.batch_size,
            lr=lr if self.lr is None else float(self.lr),
            smoothing=float(self.label_smoothing or 0),
            weight_decay=float(self.weight_decay or 0),
            from_scratch=not (further or self._frozen or self._origin.pretrained),
            pretrained=self._origin.pretrained,
        )

    @pydl.no_grad()
    def _search(
        self, memories: Iterable[Memory], beam: int, length_penalty: float = 1.0, max_length: int | None = None
    ) -> list[list[str]]:
        check_search(beam, 1, length_penalty)
        check_integer("max_length", max_length)
        outputs = []
        for memory in memories:
            assert memory.values is not None
            limits = np.full(len(memory.values), max_length or self._longest)
            models = [Decoding(self._network.decoder, memory, unknown=False)]
            found = beam_search(models, limits, END, beam, length_penalty=length_penalty)
            outputs += [self._words.decode(best[0].words) for best in found]
        return outputs

    def _unlabelled(self, images: Any) -> tuple[Images, bool]:
        self._check_fitted()
        return self._format.unlabelled(listed_images(images))

    def predict(
        self, images: Any, *, beam: int = BEAM, length_penalty: float = 1.0, max_length: int | None = None
    ) -> Any:
        """A list with a caption for each image; a lone image or image file gives just its caption.

        A folder gives its images in the order of their paths, and a data set those of its test split.
        beam, length_penalty: as in `Translator`. max_length: by default that of the longest training caption.
        """
        images, alone = self._unlabelled(images)
        outputs = self._search(map(self._read, self._chunks(images)), beam, length_penalty, max_length)
        captions = list(map(as_tokenizer(self.tokenizer).join, outputs))
        return captions[0] if alone else captions

    def evaluate(
        self,
        images: Any,
        captions: Any = None,
        *,
        beam: int = BEAM,
        length_penalty: float = 1.0,
        max_length: int | None = None,
        columns: Sequence[str] | None = None,
        encoding: str | None = None,
    ) -> dict[str, Any]:
        """`bleu` against all of each image's captions, and its parts. Of a data set, the test split is taken."""
        self._check_fitted()
        data = self._reader(columns, encoding).read(images, captions, "test", "val")
        outputs = self._search(map(self._read, self._chunks(data.images)), beam, length_penalty, max_length)
        return _score(outputs, data.captions)

    @pydl.no_grad()
    def attend(self, images: Any, captions: Any = None, *, beam: int = BEAM) -> Any:
        """An `Attended` for each image: where the model looks while it writes the given caption, or its own."""
        images, alone = self._unlabelled(images)
        given = None
        if captions is not None:
            given = split(read_sentences([captions] if alone else captions), as_tokenizer(self.tokenizer))
            if len(given) != len(images):
                raise ValueError(f"there are {len(images)} images but {len(given)} captions")
        results: list[Attended] = []
        for pixels in self._chunks(images):
            memory, done = self._read(pixels), len(results)
            sentences = self._search([memory], beam) if given is None else given[done : done + len(pixels)]
            weights = self._network.decoder(memory, Packed.of(self._words.encode(sentences), pixels.device))[1]
            maps = weights.unflatten(2, self._network.grid[:2]).numpy(force=True)
            for words, steps, image in zip(sentences, maps, pixels.numpy(force=True), strict=True):
                results.append(Attended(words, steps[: len(words)].copy(), image.copy()))
        return results[0] if alone else results

    def _saved_options(self) -> dict[str, Any]:
        return transfer.saved_options(super()._saved_options(), "encoder", self._origin)

    def _state(self) -> dict[str, Any]:
        return {
            **super()._state(),
            "design": self._design,
            "origin": self._origin._asdict(),
            "format": asdict(self._format),
            "words": self._words.state(),
            "longest": self._longest,
            "grid": list(self._network.grid),
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self._design = {name: state["design"][name] for name in _NETWORK_OPTIONS}
        self._origin, self._format = transfer.Origin(**state["origin"]), PixelFormat(**state["format"])
        self._words, self._longest = Words.from_state(state["words"]), int(state["longest"])
        with seeded(0, Stream.WEIGHTS):
            if self._origin.name == "cnn":
                encoder: nn.Module = architectures.build_encoder(self._format.shape)
            elif self._origin.name == "alexnet":  # Its dense layers would take far more memory than the file.
                encoder = nn.Sequential(*alexnet_features())
            else:
                encoder = feature_layers(transfer.saved_network("encoder", self.encoder, self._origin.name))
        transfer.freeze(encoder, self._origin.frozen)
        self._assemble(encoder, state["grid"])
        self._network.load_state_dict(state["network"])


def _score(outputs: list[list[str]], captions: Captions) -> dict[str, Any]:
    references = [list(map(" ".join, row)) for row in captions]
    return {**bleu_scores(list(map(" ".join, outputs)), references), "images": len(outputs)}
