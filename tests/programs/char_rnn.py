"""Character RNNs that tell which of two made-up languages a name is from, and invent names."""

import random
import string

import torch
from torch import nn
from torch.autograd import Variable

random.seed(2)
torch.set_default_device(torch.device("cpu"))
print(f"Using {torch.get_default_device()}")
letters = string.ascii_lowercase[:10]
n_letters = len(letters) + 1
names = {
    language: ["".join(random.choices(alphabet, k=random.randint(2, 5))) for _ in range(6)]
    for language, alphabet in [("north", letters[:6]), ("south", letters[4:])]
}
languages = list(names)


def one_hot(name):
    tensor = torch.zeros(len(name), 1, n_letters)
    for i, letter in enumerate(name):
        tensor[i][0][letters.find(letter)] = 1
    return tensor


class Classifier(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.rnn = nn.RNN(n_letters, hidden)
        self.h2o = nn.Linear(hidden, len(languages))
        self.softmax = nn.LogSoftmax(dim=1)

    def forward(self, name):
        _, hidden = self.rnn(name)
        return self.softmax(self.h2o(hidden[0]))


class Generator(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.hidden = hidden
        self.i2h = nn.Linear(len(languages) + n_letters + hidden, hidden)
        self.i2o = nn.Linear(len(languages) + n_letters + hidden, n_letters)
        self.o2o = nn.Linear(hidden + n_letters, n_letters)
        self.dropout = nn.Dropout(0.1)

    def forward(self, language, letter, hidden):
        joined = torch.cat((language, letter, hidden), 1)
        hidden = self.i2h(joined).tanh()
        output = self.o2o(torch.cat((hidden, self.i2o(joined)), 1))
        return self.dropout(output).log_softmax(1), hidden

    def init_hidden(self):
        return Variable(torch.zeros(1, self.hidden))


criterion = nn.NLLLoss()
pairs = [(name, languages.index(language)) for language in names for name in names[language]]
classifier = Classifier(12)
optimizer = torch.optim.SGD(classifier.parameters(), lr=0.15, momentum=0.5)
for _ in range(3):
    random.shuffle(pairs)
    for start in range(0, len(pairs), 4):
        batch_loss = 0
        for name, label in pairs[start : start + 4]:
            target = torch.tensor([label], dtype=torch.long)
            batch_loss += criterion(classifier(one_hot(name)), target)
        batch_loss.backward()
        nn.utils.clip_grad_norm_(classifier.parameters(), 3)
        optimizer.step()
        optimizer.zero_grad()

confusion = torch.zeros(len(languages), len(languages))
with torch.no_grad():
    for name, label in pairs:
        top_value, top_index = classifier(one_hot(name)).topk(1, 1, True)
        confusion[label][top_index[0].item()] += 1
for i in range(len(languages)):
    if confusion[i].sum() > 0:
        confusion[i] = confusion[i] / confusion[i].sum()
print(confusion.cpu().numpy())

generator = Generator(12)
for name, label in pairs:
    language = torch.eye(len(languages))[label : label + 1]
    target = torch.LongTensor([letters.find(letter) for letter in name[1:]] + [n_letters - 1])
    target.unsqueeze_(-1)
    inputs, hidden = one_hot(name), generator.init_hidden()
    generator.zero_grad()
    loss = torch.Tensor([0])
    for i in range(inputs.size()[0]):
        output, hidden = generator(language, inputs[i], hidden)
        loss += criterion(output, target[i])
    loss.backward()
    for p in generator.parameters():
        if p.grad is not None:
            p.data.add_(p.grad.data, alpha=-0.05)

with torch.inference_mode():
    name, hidden = "a", generator.init_hidden()
    while len(name) < 8:
        output, hidden = generator(language, one_hot(name[-1])[0], hidden)
        best = output.data.topk(1).indices[0][0]
        if best == n_letters - 1:
            break
        name += letters[best]
    print(name)
