"""A training script whose slots misbehave as its argument says: {"SLOT": {"key": value}}."""

import json
import os
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import byzmarina

slot, plan = int(os.getenv("BYZMARINA_SLOT", "0")), json.loads(sys.argv[1])
own = plan.get("all", {}) | plan.get(str(slot), {})
torch.manual_seed(own.get("seed", 0))
width = own.get("width", 16)
model = nn.Sequential(nn.Linear(6, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, 2))
groups = [{"params": model[0].parameters(), "lr": 0.02}, {"params": model[1:].parameters()}]
inner = getattr(torch.optim, own.get("optimizer", "AdamW"))(groups, lr=0.01)
torch.manual_seed(own.get("data", slot))
before = torch.get_rng_state()
optimizer = byzmarina.DistributedOptimizer(inner, model)
assert isinstance(optimizer, torch.optim.Optimizer) and torch.equal(before, torch.get_rng_state())
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 100)
scaler = torch.amp.GradScaler("cpu")

inputs = torch.randn(64 * own.get("steps", 60), 6)
data = TensorDataset(inputs, (inputs[:, 0] > inputs[:, 1]).long())
# Forking is the way of starting loaders that gRPC is most likely to object to.
forked = {"num_workers": 2, "multiprocessing_context": "fork"} if own.get("forks") else {}
for number, (x, y) in enumerate(DataLoader(data, 32, **forked)):
    if number // 2 == own.get("crash"):
        raise RuntimeError("a bad batch")
    if number // 2 < optimizer.round:
        continue
    loss = nn.functional.cross_entropy(model(x), y)
    scaler.scale(loss / 2).backward()
    if number % 2:
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        before = torch.get_rng_state()
        scaler.step(optimizer)
        assert torch.equal(before, torch.get_rng_state())
        scaler.update()
        scheduler.step()
        optimizer.zero_grad()
        optimizer.log(loss=loss)
Path(plan["folder"], f"{slot}.steps").write_text(f"{inner.state[model[0].weight]['step']:.0f}")
save_file(dict(model.named_parameters()), Path(plan["folder"], f"{slot}.safetensors"))
