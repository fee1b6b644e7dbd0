"""Splits a script's CPU time, which leaves out its waiting, between its step and the wrapper."""

from statistics import median
from time import process_time

import torch
from transformers import AutoModelForCausalLM

import byzmarina

model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
inner, stepped = torch.optim.AdamW(model.parameters(), 1e-5), []
inner.register_step_post_hook(lambda *_: stepped.append(process_time()))
optimizer, plain, wrapper = byzmarina.DistributedOptimizer(inner, model), [], []
for _ in range(9):
    began, tokens = process_time(), torch.randint(50_000, (4, 128))
    optimizer.zero_grad()
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    plain.append(stepped[-1] - began)
    wrapper.append(process_time() - stepped[-1])
optimizer.log(plain=median(plain[2:]), wrapper=median(wrapper[2:]))
