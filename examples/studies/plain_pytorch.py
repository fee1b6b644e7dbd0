"""The baseline: AdamW on pooled batches of a task from models.py, with no slots and no attack.

    python examples/studies/plain_pytorch.py mlp --batch 320 --steps 0.001 0.003 --seeds 0

Its betas, warm-up, schedule and clipping are the default method's, so only the step is tuned.
"""

import argparse
from itertools import product

import models
import torch

from byzmarina.tasks import TorchTask


def train(task: TorchTask, step: float, batch: int, rounds: int) -> tuple[float, float]:
    """The test loss and accuracy."""
    model, loss = task.model, torch.nn.functional.cross_entropy
    optimizer = torch.optim.AdamW(model.parameters(), step, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda t: min(1, 20 * (t + 1) / rounds) * (1 - t / rounds)
    )
    for _ in range(rounds):
        inputs, targets = task.train[torch.randint(len(task.train), (batch,))]
        optimizer.zero_grad()
        torch.autograd.backward(loss(model(inputs), targets))
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
    inputs, targets = task.test.tensors
    with torch.no_grad():
        logits = model.eval()(inputs)
    return loss(logits, targets).item(), (logits.argmax(1) == targets).float().mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Trains a task of models.py with plain AdamW.")
    parser.add_argument("task", choices=["mlp", "batch_norm", "wide_cnn", "transformer"])
    parser.add_argument("--batch", type=int, required=True, help="all slots' samples together")
    parser.add_argument("--rounds", type=int, default=2000)
    parser.add_argument("--steps", type=float, nargs="+", required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options = parser.parse_args()
    torch.set_num_threads(1)
    for step, seed in product(options.steps, options.seeds):
        torch.manual_seed(seed)
        task = getattr(models, options.task)()
        test_loss, accuracy = train(task, step, options.batch, options.rounds)
        print(f"step {step}, seed {seed}: test loss {test_loss:.4f}, accuracy {accuracy:.2%}")
