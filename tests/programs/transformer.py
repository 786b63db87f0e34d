"""A small decoder-only Transformer that learns to count, with warm-up and gradient accumulation."""

import inspect
import math
from dataclasses import asdict, dataclass

import torch
import torch.nn as nn
from torch.nn import functional as F
from torch.nn.parameter import Parameter


@dataclass
class Config:
    vocabulary: int = 13
    context: int = 8
    width: int = 16
    heads: int = 2
    layers: int = 2
    dropout: float = 0.1


class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = Parameter(torch.ones(width))
        self.register_parameter("bias", None)

    def forward(self, x):
        return F.layer_norm(x, self.weight.shape, self.weight, self.bias, 1e-5)


class Attention(nn.Module):
    def __init__(self, config, fused):
        super().__init__()
        self.heads, self.fused = config.heads, fused
        self.qkv = nn.Linear(config.width, 3 * config.width, bias=False)
        self.out = nn.Linear(config.width, config.width)
        self.drop = nn.Dropout(config.dropout)
        seen = torch.tril(torch.ones(config.context, config.context))
        self.register_buffer("seen", seen.view(1, 1, *seen.shape), persistent=False)

    def forward(self, x):
        batch, time, width = x.size()
        q, k, v = (part.view(batch, time, self.heads, -1).transpose(1, 2) for part in self.qkv(x).split(width, dim=2))
        if self.fused:
            y = F.scaled_dot_product_attention(q, k, v, attn_mask=None, is_causal=True)
        else:
            scores = torch.einsum("bhqd,bhkd->bhqk", [q, k]) * k.shape[-1] ** -0.5
            scores = scores.masked_fill(self.seen[:, :, :time, :time] == 0, float("-inf"))
            y = self.drop(F.softmax(scores, dim=-1)) @ v
        return self.out(y.transpose(1, 2).contiguous().view(batch, time, width))


class Block(nn.Module):
    def __init__(self, config, fused):
        super().__init__()
        self.norms = nn.ModuleList([Norm(config.width), nn.LayerNorm(config.width)])
        self.attention = Attention(config, fused)
        self.mlp = nn.Sequential(
            nn.Linear(config.width, 4 * config.width),
            nn.GELU(approximate="tanh"),
            nn.Linear(4 * config.width, config.width),
        )

    def forward(self, x):
        x = x + self.attention(self.norms[0](x))
        return x + self.mlp(self.norms[1](x))


class Model(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config
        self.body = nn.ModuleDict(
            {
                "tokens": nn.Embedding(config.vocabulary, config.width),
                "places": nn.Embedding(config.context, config.width),
                "blocks": nn.Sequential(*[Block(config, i % 2) for i in range(config.layers)]),
            }
        )
        self.head = nn.Linear(config.width, config.vocabulary, bias=False)
        self.body.tokens.weight = self.head.weight
        self.apply(self.initialise)

    @staticmethod
    def initialise(module):
        if isinstance(module, (nn.Linear, nn.Embedding)):
            torch.nn.init.normal_(module.weight, mean=0.0, std=0.1)

    def forward(self, ids, targets=None):
        places = torch.arange(0, ids.size(1), dtype=torch.long, device=ids.device)
        x = self.body.blocks(self.body.tokens(ids) + self.body.places(places))
        if targets is None:
            return self.head(x[:, [-1], :]), None
        logits = self.head(x)
        flat = logits.view(-1, logits.size(-1))
        return logits, F.cross_entropy(flat, targets.view(-1), ignore_index=-1, label_smoothing=0.1)

    @torch.no_grad()
    def generate(self, ids, count, top_k):
        for _ in range(count):
            logits = self(ids[:, -self.config.context :])[0][:, -1, :] / 0.8
            best, _ = torch.topk(logits, min(top_k, logits.size(-1)))
            logits[logits < best[:, [-1]]] = -float("Inf")
            ids = torch.cat((ids, torch.multinomial(logits.softmax(-1), num_samples=1)), dim=1)
        return ids


torch.manual_seed(1337)
torch.cuda.manual_seed_all(1337)
torch.backends.cuda.matmul.allow_tf32 = False
device = "cuda" if torch.cuda.is_available() else "cpu"
config = Config()
data = torch.arange(200) * 5 % config.vocabulary


def get_batch():
    starts = torch.randint(len(data) - config.context, (4,))
    x = torch.stack([data[i : i + config.context] for i in starts])
    y = torch.stack([data[i + 1 : i + 1 + config.context] for i in starts])
    y[:, :1] = -1
    return x.to(device), y.to(device)


model = Model(config).to(device)
print(f"{sum(p.numel() for p in model.parameters() if p.requires_grad):,} parameters")
groups = [
    {"params": [p for p in model.parameters() if p.dim() >= 2], "weight_decay": 0.1},
    {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0.0},
]
extra = {"fused": device == "cuda"} if "fused" in inspect.signature(torch.optim.AdamW).parameters else {}
optimizer = torch.optim.AdamW(groups, lr=5e-3, betas=(0.9, 0.95), **extra)
scheduler = torch.optim.lr_scheduler.LambdaLR(
    optimizer, lambda step: min((step + 1) / 3, 0.5 * (1 + math.cos(math.pi * step / 10)))
)
scaler = torch.amp.GradScaler(device, enabled=False)
for step in range(8):
    for _ in range(2):
        with torch.autocast(device_type=device, dtype=torch.bfloat16, enabled=False):
            _, loss = model(*get_batch())
        scaler.scale(loss / 2).backward()
    scaler.unscale_(optimizer)
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad(set_to_none=True)
    scheduler.step()
    print(f"step {step}: loss {loss:.4f}, norm {norm:.2f}, rate {scheduler.get_last_lr()[0]:.1e}")
    if step == 3:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save({**state, "config": asdict(config), "loss": loss}, "checkpoint.pt")
        checkpoint = torch.load("checkpoint.pt", map_location=device)
        model.load_state_dict(checkpoint["model"])
        optimizer.load_state_dict(checkpoint["optimizer"])

model.eval()
print(model.generate(torch.zeros((1, 1), dtype=torch.long, device=device), 10, 3)[0].tolist())
