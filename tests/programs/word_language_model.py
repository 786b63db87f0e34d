"""A word language model, recurrent or a Transformer, trained by hand-written SGD."""

import argparse
import math
import random

import torch
import torch.nn as nn
import torch.nn.functional as F

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="LSTM", help="LSTM, GRU, RNN_TANH, RNN_RELU or Transformer")
parser.add_argument("--width", type=int, default=16)
parser.add_argument("--layers", type=int, default=2)
parser.add_argument("--dropout", type=float, default=0.2)
parser.add_argument("--bptt", type=int, default=7)
parser.add_argument("--tied", action="store_true")
args = parser.parse_args()
torch.manual_seed(1111)
random.seed(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
WORDS = 20


def corpus(sentences):
    parts = []
    for _ in range(sentences):
        first = random.randrange(1, WORDS)
        ids = [(first + 3 * i) % (WORDS - 1) + 1 for i in range(random.randint(3, 6))]
        parts.append(torch.tensor([*ids, 0]).type(torch.int64))
    return torch.cat(parts)


def columns(data, count):
    data = data.narrow(0, 0, data.size(0) // count * count)
    return data.view(count, -1).t().contiguous().to(device)


def windows(data):
    for i in range(0, data.size(0) - 1, args.bptt):
        length = min(args.bptt, len(data) - 1 - i)
        yield data[i : i + length], data[i + 1 : i + 1 + length].view(-1)


class Recurrent(nn.Module):
    def __init__(self, kind, width, layers, dropout):
        super().__init__()
        self.drop = nn.Dropout(dropout)
        self.encoder = nn.Embedding(WORDS, width)
        if kind in ("LSTM", "GRU"):
            self.rnn = getattr(nn, kind)(width, width, layers, dropout=dropout)
        else:
            self.rnn = nn.RNN(width, width, layers, nonlinearity=kind[4:].lower(), dropout=dropout)
        self.decoder = nn.Linear(width, WORDS)
        if args.tied:
            self.decoder.weight = self.encoder.weight
        self.encoder.weight.data.uniform_(-0.1, 0.1)
        nn.init.zeros_(self.decoder.bias)

    def start(self, batch):
        weight = next(self.parameters())
        shape = (self.rnn.num_layers, batch, self.rnn.hidden_size)
        if isinstance(self.rnn, nn.LSTM):
            return weight.new_zeros(*shape), weight.data.new(*shape).zero_()
        return weight.new_zeros(shape)

    def forward(self, words, state):
        self.rnn.flatten_parameters()
        output, state = self.rnn(self.drop(self.encoder(words)), state)
        return F.log_softmax(self.decoder(self.drop(output)).view(-1, WORDS), dim=1), state


class Positions(nn.Module):
    def __init__(self, width, dropout, longest=50):
        super().__init__()
        self.dropout = nn.Dropout(p=dropout)
        place = torch.arange(0, longest, dtype=torch.float).unsqueeze(1)
        rate = torch.exp(torch.arange(0, width, 2).float() * (-math.log(10000.0) / width))
        table = torch.zeros(longest, width)
        table[:, 0::2] = torch.sin(place * rate)
        table[:, 1::2] = torch.cos(place * rate)
        self.register_buffer("table", table.unsqueeze(0).transpose(0, 1))

    def forward(self, x):
        return self.dropout(x + self.table[: x.size(0), :])


class Attentive(nn.Transformer):
    def __init__(self, width, layers, dropout):
        super().__init__(d_model=width, nhead=2, dim_feedforward=width, num_encoder_layers=layers)
        self.mask = None
        self.positions = Positions(width, dropout)
        self.words = nn.Embedding(WORDS, width)
        self.decoder = nn.Linear(width, WORDS)
        nn.init.uniform_(self.words.weight, -0.1, 0.1)

    def start(self, batch):
        return ()

    def forward(self, words, state):
        if self.mask is None or self.mask.size(0) != len(words):
            self.mask = torch.log(torch.tril(torch.ones(len(words), len(words)))).to(words.device)
        x = self.positions(self.words(words) * math.sqrt(self.d_model))
        output = self.decoder(self.encoder(x, mask=self.mask))
        return F.log_softmax(output, dim=-1).view(-1, WORDS), state


def detached(state):
    if isinstance(state, torch.Tensor):
        return state.detach()
    return tuple(detached(part) for part in state)


train_data, valid_data = columns(corpus(30), 4), columns(corpus(8), 2)
if args.model == "Transformer":
    model = Attentive(args.width, args.layers, args.dropout).to(device)
else:
    model = Recurrent(args.model, args.width, args.layers, args.dropout).to(device)
criterion = nn.NLLLoss()
lr = 2.0
for epoch in range(2):
    model.train()
    state = model.start(4)
    for words, targets in windows(train_data):
        model.zero_grad()
        output, state = model(words, detached(state))
        loss = criterion(output, targets)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        for p in model.parameters():
            p.data.add_(p.grad, alpha=-lr)
    model.eval()
    total, state = 0.0, model.start(2)
    with torch.no_grad():
        for words, targets in windows(valid_data):
            output, state = model(words, state)
            total += len(words) * criterion(output, targets).item()
    print(f"epoch {epoch:3d} | perplexity {math.exp(total / (len(valid_data) - 1)):8.2f}")
    with open("model.pt", "wb") as file:
        torch.save(model.state_dict(), file)
    lr /= 4.0

with open("model.pt", "rb") as file:
    model.load_state_dict(torch.load(file, map_location=device))
word, state = torch.randint(WORDS, (1, 1), dtype=torch.long).to(device), model.start(1)
with torch.no_grad():
    for _ in range(5):
        output, state = model(word, state)
        chosen = torch.multinomial(output[-1].squeeze().div(0.8).exp().cpu(), 1)[0]
        if args.model == "Transformer":
            word = torch.cat([word, torch.Tensor([[chosen]]).long().to(device)], 0)
        else:
            word.fill_(chosen)
        print([f"w{i}" for i in range(WORDS)][chosen], end=" ")
