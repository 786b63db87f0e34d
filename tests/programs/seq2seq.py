"""An encoder and a decoder with additive attention that learn to reverse sequences."""

import random

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch import optim
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence
from torch.utils.data import DataLoader, RandomSampler

PAD, START, END, WORDS, HIDDEN = 0, 1, 2, 12, 10
random.seed(5)
np.random.seed(5)
torch.manual_seed(5)
torch.cuda.manual_seed(5)
torch.backends.cudnn.deterministic = True
device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")


def collate(sentences):
    source = [torch.from_numpy(sentence).long() for sentence in sentences]
    target = [torch.cat([ids.flip(0), ids.new_tensor([END])]) for ids in source]
    lengths = torch.LongTensor([len(ids) for ids in source])
    return pad_sequence(source, padding_value=PAD), lengths, pad_sequence(target)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, HIDDEN, padding_idx=PAD)
        self.rnn = nn.GRU(HIDDEN, HIDDEN, bidirectional=True)
        self.bridge = nn.Linear(2 * HIDDEN, HIDDEN)
        self.dropout = nn.Dropout(0.3)

    def forward(self, source, lengths):
        embedded = self.dropout(self.embedding(source))
        packed = pack_padded_sequence(embedded, lengths.to("cpu"), enforce_sorted=False)
        outputs, hidden = self.rnn(packed)
        outputs, _ = pad_packed_sequence(outputs)
        hidden = torch.tanh(self.bridge(torch.cat((hidden[-2, :, :], hidden[-1, :, :]), dim=1)))
        return outputs.permute(1, 0, 2), hidden


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, HIDDEN)
        self.energy = nn.Linear(3 * HIDDEN, HIDDEN)
        self.v = nn.Parameter(torch.FloatTensor(HIDDEN).uniform_(-0.1, 0.1))
        self.cell = nn.GRUCell(3 * HIDDEN, HIDDEN)
        self.out = nn.Linear(3 * HIDDEN, WORDS)

    def forward(self, word, hidden, memory, mask):
        query = hidden.unsqueeze(1).repeat(1, memory.shape[1], 1)
        scores = torch.tanh(self.energy(torch.cat((query, memory), 2))).matmul(self.v)
        weights = F.softmax(scores.masked_fill(~mask, -1e10), dim=1)
        context = torch.bmm(weights.unsqueeze(1), memory).squeeze(1)
        hidden = self.cell(torch.cat((self.embedding(word), context), -1), hidden)
        return self.out(torch.cat((hidden, context), -1)), hidden


class Seq2Seq(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = Encoder(), Decoder()

    def forward(self, source, lengths, target, forcing=0.5):
        memory, hidden = self.encoder(source, lengths)
        outputs = torch.zeros(*target.shape, WORDS).to(device)
        word = torch.empty(source.size(1), dtype=torch.long, device=device).fill_(START)
        for t in range(target.shape[0]):
            outputs[t], hidden = self.decoder(word, hidden, memory, source.ne(PAD).T)
            word = target[t] if random.random() < forcing else outputs[t].argmax(1).detach()
        return outputs


sentences = [np.random.randint(3, WORDS, size=random.randint(2, 5)) for _ in range(24)]
loader = DataLoader(sentences, sampler=RandomSampler(sentences), batch_size=6, collate_fn=collate)
model = Seq2Seq().to(device)
for name, parameter in model.named_parameters():
    if "weight_hh" in name:
        nn.init.orthogonal_(parameter.data)
    elif parameter.dim() > 1:
        nn.init.xavier_uniform_(parameter)
optimizer = optim.Adam(model.parameters(), lr=0.01)
scheduler = optim.lr_scheduler.OneCycleLR(optimizer, 0.02, epochs=2, steps_per_epoch=len(loader))
criterion = nn.CrossEntropyLoss(ignore_index=PAD).to(device)
for epoch in range(2):
    right = words = 0
    for source, lengths, target in loader:
        source, target = source.to(device), target.to(device)
        optimizer.zero_grad()
        with torch.set_grad_enabled(True):
            outputs = model(source, lengths, target)
            loss = criterion(outputs.permute(1, 2, 0), target.t())
        loss.backward()
        torch.nn.utils.clip_grad_value_(model.parameters(), 1)
        optimizer.step()
        scheduler.step()
        _, guesses = torch.max(outputs.data, 2)
        right += torch.sum((guesses == target).masked_select(target != PAD)).type(torch.float)
        words += target.count_nonzero()
    print(f"epoch {epoch + 1:02}: accuracy {right.double() / words:.2%}")
