"""A convolutional denoising autoencoder, then a variational one, on images of blobs."""

import torch
import torch.utils.data
from torch import nn, optim
from torch.distributions import Normal, kl_divergence
from torch.nn import functional as F

torch.manual_seed(3)
device = "cuda" if torch.cuda.is_available() else "cpu"
axis = torch.linspace(-1, 1, steps=8)
grid = torch.stack(torch.meshgrid(axis, axis, indexing="ij"), dim=-1)
centres = torch.rand(48, 1, 1, 2) - 0.5
images = torch.exp(-4 * (grid - centres).pow(2).sum(-1))[:, None]
loader = torch.utils.data.DataLoader(
    torch.utils.data.TensorDataset(images), batch_size=12, shuffle=True, drop_last=True
)

denoiser = nn.Sequential(
    nn.Conv2d(1, 4, 3, stride=2, padding=1),
    nn.ELU(),
    nn.Flatten(),
    nn.Linear(64, 32),
    nn.Unflatten(1, (8, 2, 2)),
    nn.Upsample(scale_factor=2),
    nn.ConvTranspose2d(8, 1, 3, stride=2, padding=1, output_padding=1),
    nn.Sigmoid(),
).to(device)
optimizer = optim.RMSprop(denoiser.parameters(), lr=2e-3, weight_decay=1e-5)
plateau = optim.lr_scheduler.ReduceLROnPlateau(optimizer, "min", factor=0.5, patience=0)
for _ in range(2):
    for (clean,) in loader:
        clean = clean.to(device)
        noisy = torch.clamp(clean + 0.1 * torch.randn(*clean.shape).to(device), 0.0, 1.0)
        loss = nn.MSELoss()(denoiser(noisy), clean)
        optimizer.zero_grad(set_to_none=True)
        loss.backward()
        optimizer.step()
    plateau.step(loss)
    print(f"loss {loss.data:.4f} at rate {optimizer.param_groups[0]['lr']}")


class VAE(nn.Module):
    def __init__(self, latent=3):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(64, 24), nn.ReLU(True), nn.Linear(24, 2 * latent))
        self.decoder = nn.Sequential(nn.Linear(latent, 24), nn.Softplus(), nn.Linear(24, 64))

    def decode(self, z):
        return torch.sigmoid(self.decoder(z))

    def forward(self, x):
        mean, log_variance = self.encoder(x.view(-1, 64)).chunk(2, dim=-1)
        deviation = log_variance.mul(0.5).exp_()
        return self.decode(mean + torch.randn_like(deviation) * deviation), mean, deviation


model = VAE().to(device)
optimizer = optim.Adam(model.parameters(), lr=1e-2)
for epoch in range(2):
    running = 0
    for (data,) in loader:
        data = data.to(device)
        optimizer.zero_grad()
        rebuilt, mean, deviation = model(data)
        loss = F.binary_cross_entropy(rebuilt, data.view(-1, 64), reduction="sum")
        loss = loss + kl_divergence(Normal(mean, deviation), Normal(0.0, 1.0)).sum()
        loss.backward()
        running += loss.item()
        optimizer.step()
    print(f"epoch {epoch}: {running / len(loader.dataset):.4f}")

with torch.no_grad():
    samples = model.decode(torch.randn(4, 3).to(device)).cpu()
    sheet = torch.cat([images[:4], samples.view(4, 1, 8, 8)])
    pixels = sheet.mul(255).add_(0.5).clamp_(0, 255).permute(0, 2, 3, 1).to("cpu", torch.uint8)
    print(pixels.numpy().shape)
