"""A small training job on real torch_xla, with a problem planted on request."""

import argparse
import json

import torch
import torch_xla
import torch_xla.debug.metrics as met
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("problem", choices=["none", "ragged", "item", "fallback", "slow"])
parser.add_argument("--steps", type=int, default=30)
parser.add_argument("--truth", help="write the runtime's raw samples to this JSON file")
args = parser.parse_args()

torch.manual_seed(0)
device = torch_xla.device()
model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10)).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
torch_xla.sync()

for step in range(args.steps):
    length = {"ragged": 20 + step * 37 % 101, "slow": 2048}.get(args.problem, 64)
    batch = torch.randn(8, length, 64).to(device)
    loss = model(batch).square().mean()
    if args.problem == "item":
        print(f"loss {loss.item():.4f}")
    if args.problem == "fallback":
        torch.histc(loss.detach().reshape(1), bins=4)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    torch_xla.sync(wait=True)

torch_xla.core.xla_model.wait_device_ops()
print(met.metrics_report())
if args.truth:
    names = [name for name in met.metric_names() if met.metric_data(name)]
    with open(args.truth, "w") as file:
        json.dump({name: met.metric_data(name) for name in names}, file)
