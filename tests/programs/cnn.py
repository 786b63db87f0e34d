"""A convolutional classifier of noisy bars, with a command line and a step schedule."""

import argparse

import torch
import torch.nn as nn
import torch.nn.functional as F
import torch.optim as optim
from torch.optim.lr_scheduler import StepLR
from torch.utils.data import Dataset


class Bars(Dataset):
    def __init__(self, size):
        self.targets = torch.randint(0, 4, (size,))
        self.data = torch.rand(size, 12, 12).mul(64).to(torch.uint8)
        for image, target in zip(self.data, self.targets, strict=True):
            row = 3 * int(target)
            image[row : row + 2] = 255

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        image = self.data[index].float().div_(255).unsqueeze(0)
        return (image - 0.25) / 0.3, int(self.targets[index])


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 4, 3, 1)
        self.norm = nn.BatchNorm2d(4)
        self.conv2 = nn.Conv2d(4, 8, kernel_size=3)
        self.drop = nn.Dropout2d(0.25)
        self.fc1 = nn.Linear(8 * 4 * 4, 16)
        self.fc2 = nn.Linear(16, 4)

    def forward(self, x):
        x = F.relu(self.norm(self.conv1(x)), inplace=True)
        x = F.max_pool2d(F.relu(self.drop(self.conv2(x))), 2)
        x = F.relu(self.fc1(torch.flatten(x, 1)))
        x = F.dropout(x, training=self.training)
        return F.log_softmax(self.fc2(x), dim=1)


def train(args, model, device, loader, optimizer, epoch):
    model.train()
    for step, (data, target) in enumerate(loader):
        data, target = data.to(device, non_blocking=True), target.to(device)
        optimizer.zero_grad()
        loss = F.nll_loss(model(data), target)
        loss.backward()
        optimizer.step()
        if step % args.log_interval == 0:
            print(f"epoch {epoch} [{step * len(data)}/{len(loader.dataset)}] loss {loss:.6f}")


@torch.no_grad()
def evaluate(model, device, loader):
    model.eval()
    total, correct = 0, 0
    for data, target in loader:
        data, target = data.to(device), target.to(device)
        output = model(data)
        total += F.nll_loss(output, target, reduction="sum").item()
        guess = output.argmax(dim=1, keepdim=True)
        correct += guess.eq(target.view_as(guess)).cpu().sum()
    count = len(loader.dataset)
    print("loss %.4f, right %d of %d (%.0f%%)" % (total / count, correct, count, 100.0 * correct / count))  # noqa: UP031


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--lr", type=float, default=1.0)
    parser.add_argument("--gamma", type=float, default=0.7)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--log-interval", type=int, default=2)
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    torch.backends.cudnn.benchmark = True
    if torch.accelerator.is_available():
        device = torch.accelerator.current_accelerator()
    elif torch.backends.mps.is_available():
        device = torch.device("mps")
    else:
        device = torch.device("cpu")
    options = {"num_workers": 0, "pin_memory": device.type == "cuda"}
    train_set, test_set = torch.utils.data.random_split(Bars(96), [64, 32])
    train_loader = torch.utils.data.DataLoader(train_set, args.batch_size, shuffle=True, **options)
    test_loader = torch.utils.data.DataLoader(test_set, batch_size=32, **options)

    model = Net().to(device)
    print(model)
    optimizer = optim.Adadelta(model.parameters(), lr=args.lr)
    scheduler = StepLR(optimizer, step_size=1, gamma=args.gamma)
    for epoch in range(1, args.epochs + 1):
        train(args, model, device, train_loader, optimizer, epoch)
        evaluate(model, device, test_loader)
        scheduler.step()

    torch.save(model.state_dict(), "cnn.pt")
    restored = Net()
    restored.load_state_dict(torch.load("cnn.pt", map_location="cpu", weights_only=True))
    evaluate(restored.to(device), device, test_loader)


if __name__ == "__main__":
    main()
