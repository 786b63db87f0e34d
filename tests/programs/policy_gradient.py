"""An actor and a critic that learn to walk down a corridor, and a curve fitted by L-BFGS."""

from collections import deque

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
import torch.optim as optim
from torch.distributions import Categorical

torch.manual_seed(543)
rng = np.random.default_rng(1)


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.utils.weight_norm(nn.Linear(5, 8))
        self.actor, self.critic = nn.Linear(8, 2), nn.Linear(8, 1)
        self.steps = []

    def forward(self, x):
        x = F.silu(self.body(x))
        return F.softmax(self.actor(x), dim=-1), self.critic(x)


policy = Policy()
optimizer = optim.Adam(policy.parameters(), lr=3e-2)
for _ in range(6):
    place, rewards = 2, []
    while 0 < place < 4 and len(rewards) < 8:
        probabilities, value = policy(torch.from_numpy(np.eye(5)[place]).float())
        choice = Categorical(probabilities)
        action = choice.sample()
        policy.steps.append((choice.log_prob(action), choice.entropy(), value))
        place += 2 * action.item() - 1
        rewards.append(float(place == 4) - 0.1)
    returns, future = deque(), 0
    for reward in rewards[::-1]:
        future = reward + 0.9 * future
        returns.appendleft(future)
    returns = torch.tensor(returns)
    returns = returns / (returns.std() + 1)
    losses = []
    for (log_probability, entropy, value), gain in zip(policy.steps, returns, strict=True):
        actor = -log_probability * (gain - value.item()) - 0.01 * entropy
        losses.append(actor + F.smooth_l1_loss(value, torch.tensor([gain])))
    optimizer.zero_grad()
    torch.stack(losses).sum().backward()
    optimizer.step()
    del policy.steps[:]


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        return 3 * x**2 * gradient


class Curve(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.LSTMCell(1, 4)
        self.linear = nn.Linear(4, 1)

    def forward(self, wave):
        state = (torch.zeros(wave.size(0), 4, dtype=torch.double),) * 2
        outputs = []
        for column in wave.split(1, dim=1):
            state = self.cell(column, state)
            outputs += [self.linear(state[0] + Cube.apply(state[1]))]
        return torch.cat(outputs, dim=1)


waves = torch.from_numpy(np.sin(0.5 * np.arange(7) + rng.uniform(0, 6, (3, 1))))
curve = Curve().double()
optimizer = optim.LBFGS(curve.parameters(), lr=0.5, max_iter=4)


def closure():
    optimizer.zero_grad()
    loss = F.mse_loss(curve(waves[:, :-1]), waves[:, 1:])
    loss.backward()
    return loss


print("loss:", optimizer.step(closure).item())
