"""The network of `Translator` and its beam search in PyTorch, which is both the peer and the tests' oracle.

As a program it translates a file: python -m benchmarks.translation_torch MODEL TEXT DEVICE, with MODEL from `export`.
"""

import math
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

END, UNKNOWN = 0, 1
_PAD = -100
_HYPOTHESES = 768

State = tuple[Tensor, ...]


def export(model: Any) -> dict[str, Any]:
    """All that `Twin` needs of a trained `Translator`, as torch.save can write it."""
    member = model._member
    return {
        "design": {name: model._design[name] for name in ("cell", "attention", "hidden", "layers")},
        "weights": {name: torch.tensor(value.numpy(force=True)) for name, value in model.network.state_dict().items()},
        "source": member.source_words.names,
        "target": member.target_words.names,
        "counts": [math.inf, 1, *member.source_words.vocabulary.counts.tolist()],
        "reverse": member.reverse_source,
        "longest": member.longest,
        "growth": member.growth,
    }


def padded(sentences: Sequence[Sequence[int]], device: Any) -> tuple[Tensor, Tensor]:
    """Ids (longest, B), and the lengths on the CPU."""
    lengths = [len(sentence) for sentence in sentences]
    longest = max(lengths)
    rows = [[*sentence, *[_PAD] * (longest - len(sentence))] for sentence in sentences]
    return torch.tensor(rows, device=device).T.contiguous(), torch.tensor(lengths)


def _as_tuple(state: Any) -> State:
    return state if isinstance(state, tuple) else (state,)


class Twin(nn.Module):
    """The encoder is packed, as it must be to read backwards. The decoder is padded, so it can use oneDNN."""

    def __init__(self, saved: dict[str, Any], dropout: float = 0.0) -> None:
        super().__init__()
        self.saved, self.source_ids = saved, {word: i for i, word in enumerate(saved["source"]) if i > UNKNOWN}
        cell, self.kind, self.hidden, layers = saved["design"].values()
        rnn, hidden, attends = getattr(nn, cell.upper()), self.hidden, self.kind is not None
        self.drop = nn.Dropout(dropout)
        self.encoder: Any = nn.Module()
        self.decoder: Any = nn.Module()
        encoder, decoder = self.encoder, self.decoder
        encoder.embedding = nn.Embedding(len(saved["source"]), hidden)
        encoder.layers = nn.ModuleList([rnn(hidden, hidden // 2, bidirectional=True)] if attends else [])
        encoder.layers.extend(rnn(hidden, hidden) for _ in range(layers - 2 * attends))
        decoder.embedding = nn.Embedding(len(saved["target"]), hidden)
        decoder.layers = nn.ModuleList(rnn(hidden * (2 if attends and i else 1), hidden) for i in range(layers))
        decoder.readout, decoder.norm = nn.Linear(hidden * (1 + attends), hidden), nn.LayerNorm(hidden)
        decoder.bias = nn.Parameter(torch.zeros(len(saved["target"])))
        if attends:
            encoder.norm, decoder.bridge = nn.LayerNorm(hidden), nn.Linear(hidden, layers * hidden)
            attention: Any = nn.Module()
            decoder.attention = attention
            attention.key = nn.Linear(hidden, hidden, bias=False)
            attention.query = nn.Linear(hidden, hidden)
        if self.kind == "additive":
            attention.score = nn.Parameter(torch.zeros(hidden))
        self.load_state_dict(saved["weights"])
        self.rarity = nn.Buffer(1 / torch.tensor(saved["counts"]), persistent=False)

    def encode(self, source: Tensor, lengths: Tensor) -> tuple[list[State], list[Tensor]]:
        """The decoder's first states, and with attention [keys, values, padding], each with the batch first."""
        packed = pack_padded_sequence(source, lengths, enforce_sorted=False)
        x, states = self.encoder.embedding(packed.data) * self.hidden**0.5, []
        for layer in self.encoder.layers:
            y, state = layer(PackedSequence(self.drop(x), *packed[1:]))
            x = x + y.data
            states.append(_as_tuple(state))
        if self.kind is None:
            return states, []
        values = pad_packed_sequence(PackedSequence(self.encoder.norm(x), *packed[1:]), batch_first=True)[0]
        mean = values.sum(1) / lengths.to(values.device)[:, None]
        firsts = [h.contiguous() for h in self.decoder.bridge(mean).tanh()[None].split(self.hidden, 2)]
        states = [(h, h) if self.decoder.layers[0].mode == "LSTM" else (h,) for h in firsts]
        return states, [self.decoder.attention.key(values), values, (source.T == _PAD)[:, None]]

    def _attend(self, x: Tensor, keys: Tensor, values: Tensor, padding: Tensor) -> tuple[Tensor, Tensor]:
        queries = self.decoder.attention.query(x)
        if self.kind == "additive":
            scores = (queries[:, :, None] + keys[:, None]).tanh_() @ self.decoder.attention.score
        else:
            scores = queries @ keys.transpose(1, 2) / self.hidden**0.5
        weights = scores.masked_fill(padding, -math.inf).softmax(2)
        return weights @ values, weights

    def decode(self, words: Tensor, states: list[State], memory: list[Tensor], run: Any) -> tuple[Tensor, Any, Any]:
        """words (B, Q) to features (B, Q, hidden), states and weights. `run` takes a layer over the Q."""
        x, first = run(self.decoder.layers[0], self.drop(self.decoder.embedding(words) * self.hidden**0.5), states[0])
        after, context, weights = [first], [], None
        if memory:
            answer, weights = self._attend(x, *memory)
            context = [answer]
        for layer, state in zip(list(self.decoder.layers)[1:], states[1:], strict=True):
            y, state = run(layer, self.drop(torch.cat([x, *context], 2)), state)
            x = x + y
            after.append(state)
        return torch.cat([x, *context], 2), after, weights

    def logits(self, features: Tensor) -> Tensor:
        decoder = self.decoder
        return F.linear(decoder.norm(decoder.readout(self.drop(features))), decoder.embedding.weight, decoder.bias)

    def forced(self, source: Tensor, lengths: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The logits and the ids of the target's real tokens, sentence after sentence, and the attention weights."""

        def over_steps(layer: Any, x: Tensor, state: State) -> tuple[Tensor, Any]:
            y, after = layer(x.transpose(0, 1), state if len(state) == 2 else state[0])
            return y.transpose(0, 1), after

        before = F.pad(target[:-1].clamp(min=0), (0, 0, 1, 0), value=END)
        features, _, weights = self.decode(before.T, *self.encode(source, lengths), over_steps)
        real = target.T != _PAD
        return self.logits(features[real]), target.T[real], weights

    def loss(self, source: Tensor, lengths: Tensor, target: Tensor, smoothing: float) -> Tensor:
        return F.cross_entropy(*self.forced(source, lengths, target)[:2], label_smoothing=smoothing)

    def read(self, sentences: Sequence[list[str]]) -> tuple[Tensor, Tensor]:
        way = -1 if self.saved["reverse"] else 1
        ids = [[*(self.source_ids.get(token, UNKNOWN) for token in tokens[::way]), END] for tokens in sentences]
        return padded(ids, self.decoder.bias.device)

    def _search(self, sentences: Sequence[list[str]], beam: int) -> list[str]:
        """One batch, of which finished sentences drop out. A hypothesis that ends keeps its place in the beam."""

        def over_beam(layer: Any, x: Tensor, state: State) -> tuple[Tensor, State]:
            cell: Any = torch.lstm_cell if len(state) == 2 else torch.gru_cell
            after = _as_tuple(cell(x.flatten(0, 1), state if len(state) == 2 else state[0], *layer.all_weights[0]))
            return after[0].unflatten(0, x.shape[:2]), after

        source, lengths = self.read(sentences)
        states, memory = self.encode(source, lengths)
        states, device, count = [tuple(part[0] for part in state) for state in states], source.device, len(sentences)
        limits = (2 * max(self.saved["growth"], 1) * (lengths - 1).double()).clamp(max=2 * self.saved["longest"])
        limits, rarity = (limits.long() + 10).to(device), self.rarity[source.T.clamp(min=END)][:, None]
        owners, ranks = torch.arange(count, device=device), torch.arange(beam, device=device)
        words, totals = torch.full((count, 1), END, device=device), torch.zeros(count, 1, device=device)
        room, best = torch.full((count,), beam, device=device), torch.full((count,), -math.inf, device=device)
        history = words.new_zeros(count, 1, 0, 2)  # for each step a word, and the place to copy from if it is unknown
        outputs: list[Any] = [None] * count
        while len(owners):
            features, states, weights = self.decode(words, states, memory, over_beam)
            scores = self.logits(features).log_softmax(2).add_(totals[:, :, None])
            totals, chosen = scores.flatten(1).topk(min(beam, scores[0].numel()))
            parents, words = chosen // scores.shape[2], chosen % scores.shape[2]
            totals.masked_fill_(ranks[: totals.shape[1]] >= room[:, None], -math.inf)
            focus = words if weights is None else (weights * rarity).argmax(2).gather(1, parents)
            batch = torch.arange(len(owners), device=device)[:, None]
            history = torch.cat([history[batch, parents], torch.stack([words, focus], 2)[:, :, None]], 2)
            length = history.shape[2]
            ends = ((words == END) | (limits[:, None] <= length)) & (totals > -math.inf)
            if ends.any():
                score, slot = (totals.masked_fill(~ends, -math.inf) / length).max(1)
                for row in (score > best).nonzero()[:, 0].tolist():
                    outputs[int(owners[row])] = history[row, slot[row]].tolist()
                best, room = best.maximum(score), room - ends.sum(1)
                totals.masked_fill_(ends, -math.inf)
            rows = batch * scores.shape[1] + parents
            going = totals.amax(1) > best * limits
            if not going.all():
                kept = [each[going] for each in (owners, words, totals, room, best, history, limits, rarity, rows)]
                owners, words, totals, room, best, history, limits, rarity, rows = kept
                memory = [part[going] for part in memory]
            states = [tuple(part[rows.flatten()] for part in state) for state in states]
        return [self._spell(*pair) for pair in zip(sentences, outputs, strict=True)]

    def _spell(self, source: list[str], steps: list[list[int]]) -> str:
        source, names = source[:: -1 if self.saved["reverse"] else 1], self.saved["target"]
        return " ".join(
            source[at] if word == UNKNOWN and self.kind else names[word] for word, at in steps if word != END
        )

    @torch.inference_mode()
    def predict(self, lines: Sequence[str], beam: int = 12) -> list[str]:
        sentences, results = [line.split() for line in lines], [""] * len(lines)
        order = sorted((i for i, tokens in enumerate(sentences) if tokens), key=lambda i: -len(sentences[i]))
        size = max(_HYPOTHESES // beam, 1)
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            for row, text in zip(rows, self._search([sentences[row] for row in rows], beam), strict=True):
                results[row] = text
        return results


if __name__ == "__main__":
    with open(sys.argv[2], encoding="utf-8") as file:
        print(*Twin(torch.load(sys.argv[1])).to(sys.argv[3]).eval().predict(list(file)), sep="\n")
