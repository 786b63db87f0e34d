"""Trains tiny networks on batches of changing shapes: `python long_run.py STEPS process|fork|threads`.

Prints how far resident memory, the C heap, tensors and Python's objects grew after the first tenth of the steps.
"""

import ctypes
import itertools
import json
import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pydl
from pydl import nn
from pydl.nn import functional as F


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(9, 3, sparse=True), nn.LSTM(3, 3, batch_first=True)

    def forward(self, ids):
        return self.lstm(self.embedding(ids))[0][:, -1]


def steps(seed):
    rng = random.Random(seed)
    mlp = nn.Sequential(nn.Linear(4, 5), nn.ReLU(), nn.Dropout(0.1), nn.Linear(5, 3))
    conv = nn.Sequential(nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.AdaptiveMaxPool2d(1), nn.Flatten())
    recurrent = Recurrent()
    runs = [
        (mlp, pydl.optim.Adam(mlp.parameters()), lambda rows, length: pydl.randn(rows, 4)),
        (conv, pydl.optim.RMSprop(conv.parameters()), lambda rows, length: pydl.randn(rows, 1, 4, 3 + length)),
        (recurrent, pydl.optim.SGD(recurrent.parameters(), 0.01), lambda *shape: pydl.randint(9, shape)),
    ]
    for network, optimizer, inputs in itertools.cycle(runs):
        rows = rng.randint(1, 6)
        loss = F.cross_entropy(network(inputs(rows, rng.randint(1, 4))), pydl.randint(3, (rows,)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


class HeapFigures(ctypes.Structure):
    _fields_ = (("values", ctypes.c_size_t * 10),)


def heap():
    """The bytes that malloc has handed out: `hblkhd` and `uordblks`."""
    mallinfo2 = ctypes.CFUNCTYPE(HeapFigures)(("mallinfo2", ctypes.pythonapi))
    values = mallinfo2().values
    return values[4] + values[7]


def memory():
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    tensors = sum(pydl._C._host_memory()[:2])
    return {"resident": resident, "heap": heap(), "tensors": tensors, "objects": sys.getallocatedblocks()}


def growth(count, threads):
    runs = [steps(seed) for seed in range(threads)]
    with ThreadPoolExecutor(threads) as pool:

        def advance(count):
            for total in pool.map(lambda run: sum(itertools.islice(run, count // threads)), runs):
                assert total > 0

        advance(count // 10)
        before = memory()
        advance(count - count // 10)
        return {name: value - before[name] for name, value in memory().items()}


def main(count, where):
    # Python's table of interned names grows once as names come and go. Have that over with.
    for number in range(100_000):
        sys.intern(f"name{number}")
    if where == "fork":
        pydl.ones(300, 300) @ pydl.ones(300, 300)  # starts the pool's threads
        if os.fork():
            sys.exit(os.wait()[1] != 0)
    print(json.dumps(growth(int(count), 3 if where == "threads" else 1)))


if __name__ == "__main__":
    main(*sys.argv[1:])
