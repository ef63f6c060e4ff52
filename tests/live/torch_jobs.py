"""Small jobs on real torch_xla: `python torch_jobs.py JOB [NAME=VALUE ...]`.

A line that a finding must name ends in a comment with the fault's name. A job's arguments plant or mend its fault.
"""

import ast
import random
import sys
import tempfile

import torch
import torch_xla
import torch_xla.core.xla_model as xm
from torch import nn


class Net(nn.Module):
    def __init__(self, breaks=False, width=32):
        super().__init__()
        self.inner, self.outer, self.breaks = nn.Linear(width, 16), nn.Linear(16, 4), breaks

    def forward(self, x):  # forward
        hidden = self.inner(x).relu()
        if self.breaks and hidden.sum() > 1e9:  # graph-break
            hidden = hidden / 2
        return self.outer(hidden.mean(1))


def padded(size, multiple):
    return -(-size // multiple) * multiple


def loop(
    steps=24, accumulate=1, sync=True, read=None, compiled=False, breaks=False, ragged=False, multiple=1, kept=None
):
    model = Net(breaks).to("xla")
    forward = torch.compile(model, backend="openxla") if compiled else model
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for batch in range(1, steps * accumulate + 1):
        x = torch.randn(8, padded(random.randint(9, 24), multiple) if ragged else 16, 32).to("xla")
        if read == "fallback":
            x = torch.special.bessel_j0(x * 2)  # fallback
        loss = nn.functional.cross_entropy(forward(x), torch.randint(0, 4, (8,)).to("xla"))  # call
        loss.backward()  # backward
        if batch % accumulate == 0:
            if read == "in-step" and not torch.isfinite(loss):  # in-step
                continue
            optimizer.step()
            optimizer.zero_grad()
        if kept is not None:
            kept.append(loss.detach())
        if sync:
            torch_xla.sync()
        if read == "after-step":
            loss.item()
        if batch % (4 if not sync else 12) == 0:
            print(f"step {batch} loss {loss.item():.4f}")  # print


def spmd(sharded=True):
    import numpy as np
    import torch_xla.distributed.spmd as xs
    import torch_xla.runtime as xr

    xr.use_spmd()
    mesh = xs.Mesh(np.arange(4), (4,), ("data",))
    model = Net(width=1024).to("xla")
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(12):
        x = torch.ones(64, 64, 1024).to("xla")
        if sharded:
            xs.mark_sharding(x, mesh, ("data", None, None))
        model(x).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        torch_xla.sync()


def accelerated():
    from accelerate import Accelerator

    accelerator = Accelerator(gradient_accumulation_steps=4)
    model = Net()
    data = torch.utils.data.TensorDataset(torch.randn(164, 4, 32), torch.randint(0, 4, (164,)))
    model, optimizer, loader = accelerator.prepare(
        model, torch.optim.AdamW(model.parameters(), 1e-3), torch.utils.data.DataLoader(data, batch_size=8)
    )
    for _ in range(2):
        for x, y in loader:
            with accelerator.accumulate(model):
                accelerator.backward(nn.functional.cross_entropy(model(x), y))
                optimizer.step()
                optimizer.zero_grad()


def trainer(steps=12, pad_to_multiple_of=None, evaluates=False, attn_implementation="sdpa", **arguments):
    import tokenizers
    import transformers as hf

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"[PAD]": 0}, "[PAD]"))
    collator = hf.DataCollatorWithPadding(
        hf.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]"), pad_to_multiple_of=pad_to_multiple_of
    )
    data = [{"input_ids": [7] * random.randint(4, 48), "label": at % 2} for at in range(200)]
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = hf.BertConfig(
        vocab_size=16, hidden_dropout_prob=0, attention_probs_dropout_prob=0, attn_implementation=attn_implementation, **sizes
    )  # fmt: skip
    if evaluates:
        arguments |= {"eval_strategy": "steps", "eval_steps": steps // 2, "save_steps": steps // 2}
    with tempfile.TemporaryDirectory() as folder:
        settings = hf.TrainingArguments(
            folder, max_steps=steps, per_device_train_batch_size=2, logging_steps=steps // 2, optim="sgd", report_to=[],
            max_grad_norm=0, dataloader_pin_memory=False, **arguments,
        )  # fmt: skip
        model = hf.BertForSequenceClassification(config)
        hf.Trainer(model, settings, collator, data, data[:16]).train()  # train


def generate(static=False, tokens=7):
    import transformers as hf

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = hf.LlamaConfig(vocab_size=16, eos_token_id=15, pad_token_id=0, attn_implementation="eager", **sizes)
    model = hf.LlamaForCausalLM(config).eval().to("xla")
    prompt = torch.ones(1, 4, dtype=torch.long).to("xla")
    if not static:
        model.generate(prompt, max_new_tokens=tokens, min_new_tokens=tokens, do_sample=False)  # generate
        return
    cache, position, fed = hf.StaticCache(config, max_cache_len=32), torch.arange(4).to("xla"), prompt
    with torch.no_grad():
        for _ in range(tokens):
            fed = model(fed, past_key_values=cache, cache_position=position).logits[:, -1:].argmax(-1)
            position = position[-1:] + 1
            torch_xla.sync()


if __name__ == "__main__":
    random.seed(0)
    torch.manual_seed(0)
    given = (argument.partition("=") for argument in sys.argv[2:])
    globals()[sys.argv[1]](**{name: ast.literal_eval(value) for name, _, value in given})
    xm.wait_device_ops()
