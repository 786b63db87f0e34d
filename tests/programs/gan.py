"""A convolutional GAN on stripes, then a Wasserstein critic with a gradient penalty."""

import numpy as np
import torch
import torch.backends.cudnn as cudnn
import torch.nn as nn
import torch.nn.parallel
import torch.optim as optim
from torch import autograd

torch.manual_seed(999)
torch.use_deterministic_algorithms(True)
cudnn.benchmark = False
cuda = torch.cuda.is_available()
device = torch.device("cuda:0" if cuda else "cpu")
Tensor = torch.cuda.FloatTensor if cuda else torch.FloatTensor
rng = np.random.default_rng(0)
BATCH, LATENT = 8, 5


def real_batch():
    rows = np.sin(np.arange(8) + rng.uniform(0, 6, (BATCH, 1, 1, 1)))
    return Tensor(np.tile(rows, (1, 1, 8, 1)))


def initialise(module):
    kind = module.__class__.__name__
    if kind.find("Conv") != -1:
        nn.init.normal_(module.weight.data, 0.0, 0.1)
    elif kind.find("BatchNorm") != -1:
        module.weight.data.normal_(1.0, 0.02)
        module.bias.data.fill_(0)


generator = nn.Sequential(
    nn.ConvTranspose2d(LATENT, 6, 4, 1, 0, bias=False),
    nn.BatchNorm2d(6),
    nn.ReLU(True),
    nn.ConvTranspose2d(6, 1, 4, 2, 1, bias=False),
    nn.Tanh(),
).to(device)
discriminator = nn.Sequential()
discriminator.add_module("pad", nn.ReflectionPad2d(1))
discriminator.add_module("down", nn.Conv2d(1, 6, 4, 2, bias=False))
discriminator.add_module("norm", nn.InstanceNorm2d(6, affine=True))
discriminator.add_module("leak", nn.LeakyReLU(0.2, inplace=True))
discriminator.add_module("score", nn.Conv2d(6, 1, 4, 1, 0, bias=False))
discriminator.add_module("squash", nn.Sigmoid())
discriminator = nn.DataParallel(discriminator.to(device))
generator.apply(initialise)
discriminator.apply(initialise)

criterion = nn.BCELoss()
optimizer_d = optim.Adam(discriminator.parameters(), lr=2e-3, betas=(0.5, 0.999))
optimizer_g = optim.Adam(generator.parameters(), lr=2e-3, betas=(0.5, 0.999))
for step in range(5):
    discriminator.zero_grad()
    label = torch.full((BATCH,), 1.0, dtype=torch.float, device=device)
    output = discriminator(real_batch()).view(-1)
    error_real = criterion(output, label)
    error_real.backward()
    fake = generator(torch.randn(BATCH, LATENT, 1, 1, device=device))
    label.fill_(0.0)
    error_fake = criterion(discriminator(fake.detach()).view(-1, 1).squeeze(1), label)
    error_fake.backward()
    optimizer_d.step()

    generator.zero_grad()
    label.fill_(1.0)
    error_g = criterion(discriminator(fake).view(-1), label)
    error_g.backward()
    optimizer_g.step()
    print(f"[{step}] D {(error_real + error_fake).item():.4f} G {error_g.item():.4f}")

critic = nn.Sequential(nn.Flatten(), nn.Linear(64, 12), nn.LeakyReLU(0.2), nn.Linear(12, 1))
critic.type(Tensor)
optimizer = optim.RMSprop(critic.parameters(), lr=1e-3)
generator.eval().requires_grad_(False)
for _ in range(4):
    real, fake = real_batch(), generator(Tensor(rng.normal(0, 1, (BATCH, LATENT, 1, 1))))
    mix = torch.rand(BATCH, 1, 1, 1).type_as(real).expand_as(real)
    between = (mix * real + (1 - mix) * fake).requires_grad_(True)
    scores = critic(between)
    ones = autograd.Variable(Tensor(BATCH, 1).fill_(1.0), requires_grad=False)
    slopes = autograd.grad(scores, between, grad_outputs=ones, create_graph=True, only_inputs=True)
    penalty = ((slopes[0].view(BATCH, -1).norm(2, dim=1) - 1) ** 2).mean()
    loss = -torch.mean(critic(real)) + torch.mean(critic(fake)) + 10 * penalty
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
torch.save(discriminator.module.state_dict(), "discriminator.pth")
