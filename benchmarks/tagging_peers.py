"""What the taggers are timed against: CRFsuite, and the LSTM tagger written in PyTorch."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from pydl.metrics.schemes import find_scheme
from pydl.models.tagging.design import USUAL_SIZES, Design, usual_run
from pydl.models.tagging.lexicon import Lexicon
from pydl.models.tagging.network import TaggerNetwork
from pydl.models.tagging.packing import Packing
from pydl.models.tagging.tagset import Tagset
from pydl.models.tagging.task import NeuralTask
from pydl.models.tagging.words import shape
from pydl.text.conll import read_conll

_FORBIDDEN = -1e4


def _crfsuite_features(words: list[str]) -> list[list[str]]:
    """Words and shapes two tokens to each side, and the token's own affixes."""
    padded = [("", "")] * 2 + [(word.lower(), shape(word)) for word in words] + [("", "")] * 2
    return [
        [f"{kind}{offset}={padded[at + offset][part]}" for offset in range(5) for part, kind in enumerate("ws")]
        + [name for size in (1, 2, 3, 4) for name in (f"p={word[:size]}", f"x={word[-size:]}")]
        for at, word in enumerate(words)
    ]


def train_crfsuite(path: Path) -> tuple[Callable[[list[str]], list[str]], float]:
    """A function that tags a sentence, and the seconds from the file to the model, with 100 steps of L-BFGS."""
    import pycrfsuite

    start = time.perf_counter()
    trainer = pycrfsuite.Trainer(params={"c2": 0.1, "max_iterations": 100}, verbose=False)
    for words, tags in zip(*read_conll(path), strict=True):
        trainer.append(_crfsuite_features(words), tags)
    tagger = pycrfsuite.Tagger()
    with tempfile.TemporaryDirectory() as folder:
        trainer.train(f"{folder}/model")
        seconds = time.perf_counter() - start
        tagger.open(f"{folder}/model")
    return lambda words: tagger.tag(_crfsuite_features(words)), seconds


class TorchTagger:
    """The layers and weights of a `TaggerNetwork` with the LSTM encoder. The CRF is that of pytorch-crf."""

    def __init__(self, network: TaggerNetwork, design: Design, device: str) -> None:
        import torch
        from torchcrf import CRF

        self.torch, self.design, self.device = torch, design, device
        nn, own = torch.nn, network.encoder
        weights = {name: torch.tensor(tensor.numpy(force=True)) for name, tensor in own.state_dict().items()}
        tables = {name: nn.Embedding(*weights[f"embeddings.{name}.weight"].shape) for name in ("word", "shape")}
        self.layers: Any = nn.ModuleDict(
            {
                "embeddings": nn.ModuleDict(tables),
                "letters": nn.Embedding.from_pretrained(weights["letters.weight"], freeze=False, padding_idx=0),
                "filters": nn.Linear(*weights["filters.weight"].shape[::-1]),
                "lstm": nn.LSTM(weights["lstm.weight_ih_l0"].shape[1], design.hidden, bidirectional=True),
                "output": nn.Linear(*weights["output.weight"].shape[::-1]),
            }
        )
        self.layers.load_state_dict(weights)
        self.layers["crf"] = crf = CRF(len(network.tagset.states), batch_first=True)
        moves = torch.tensor(np.where(network.tagset.allowed, 0, _FORBIDDEN))
        crf.load_state_dict(
            {"transitions": moves[:-1, :-1], "start_transitions": moves[-1, :-1], "end_transitions": moves[:-1, -1]}
        )
        self.layers.to(device).eval()

    def placed(self, tensors: Any) -> list[Any]:
        return [self.torch.from_numpy(np.asarray(tensor)).to(self.device) for tensor in tensors]

    def scores(self, inputs: Any) -> Any:
        torch, layers = self.torch, self.layers
        functional = torch.nn.functional
        attributes, letters, starts, spellings = self.placed(inputs[:-1])
        sizes = torch.from_numpy(inputs[-1].numpy())
        answers = layers.filters(layers.letters(letters).flatten(1))
        words = functional.embedding_bag(torch.arange(len(answers), device=self.device), answers, starts, mode="max")
        parts = [table(ids) for table, ids in zip(layers.embeddings.values(), attributes, strict=True)]
        x = torch.cat([*parts, functional.embedding(spellings, words)], 1)
        x = functional.dropout(x, self.design.dropout, layers.training)
        # One sentence needs no packing, without which PyTorch has a faster kernel.
        x = layers.lstm(x)[0] if sizes[0] == 1 else layers.lstm(torch.nn.utils.rnn.PackedSequence(x, sizes))[0].data
        return layers.output(functional.dropout(x, self.design.dropout, layers.training))

    def loss(self, tensors: Any) -> Any:
        scores, (gold, *padding) = self.scores(tensors[:5]), self.placed(tensors[5:])
        if not padding:
            return self.torch.nn.functional.cross_entropy(scores, gold)
        places, mask = padding
        return self.layers.crf(self.torch.nn.functional.embedding(places, scores), gold, mask) / -len(scores)


def train_pytorch(path: Path, loss: str, device: str) -> tuple[Callable[[list[list[str]]], Any], float]:
    """A function that tags a list of one sentence, and the seconds of an epoch. The batches are pydl's own."""
    import torch

    torch.backends.cudnn.allow_tf32 = False
    sentences, tags = read_conll(path)
    design = Design("lstm", loss, **USUAL_SIZES["lstm"])
    tagset, gold = Tagset(find_scheme(tags)).grown(tags)  # type: ignore[arg-type]
    lexicon, encoded = Lexicon(design).grown(sentences, None)
    network = TaggerNetwork(lexicon, tagset).eval()
    run = usual_run(design, len(sentences), further=False)._replace(epochs=1)
    task = NeuralTask(network=network, train=encoded, gold=gold, valid=None, beam=1, dropout=0, **run._asdict())
    peer, rng = TorchTagger(network, design, device), np.random.default_rng(0)

    batch = next(task.batches(rng)).tensors
    np.testing.assert_allclose(peer.loss(batch).item(), task.loss(*batch).item(), rtol=1e-4)
    peer.layers.train()
    peer.loss(batch).backward()
    optimizer = torch.optim.AdamW(peer.layers.parameters(), run.lr, weight_decay=task.weight_decay, fused=True)
    start, total = time.perf_counter(), torch.zeros((), device=device)
    for batch, _ in task.batches(rng):
        optimizer.zero_grad()
        value = peer.loss(batch)
        value.backward()
        optimizer.step()
        total += value.detach()
    assert total.isfinite().item()
    seconds = time.perf_counter() - start
    peer.layers.eval()

    @torch.inference_mode()
    def predict(one: list[list[str]]) -> list[Any]:
        data = lexicon.encode(one, None)
        scores = peer.scores(network.encoder.inputs(data, Packing(data.tokens.offsets, np.zeros(1, np.int64))))
        # With the word likelihood PyTorch is spared the search, though its tags may then be an illegal sequence.
        if loss == "word":
            return tagset.write(scores.argmax(1).tolist())
        return tagset.write(peer.layers.crf.decode(scores[None], scores.new_ones(1, len(scores), dtype=torch.bool))[0])

    return predict, seconds
