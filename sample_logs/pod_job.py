"""One worker of a real multi-process job on loopback, with a fault injected on request.

pod_job.py torch FAULT WORKER              under torchrun
pod_job.py jax FAULT WORKER RANK SIZE PORT
"""

import ctypes
import os
import signal
import sys
import time

PATIENCE = 12
framework, fault, victim = sys.argv[1], sys.argv[2], int(sys.argv[3])


def train(rank, step_once):
    for step in range(8):
        start = time.perf_counter()
        if rank == victim and step == 5:
            inject()
        loss = step_once()
        print(f"completed step: {step}, seconds: {time.perf_counter() - start:.3f}, loss: {loss:.3f}", flush=True)
    print("Training completed.", flush=True)


def inject():
    if fault == "exception":
        print({"inputs": 1}["labels"])
    elif fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif fault == "segfault":
        ctypes.string_at(0)
    elif fault == "hang":
        time.sleep(120)


def with_torch():
    from datetime import timedelta

    import torch
    import torch.distributed as dist
    import torch_xla

    weights = torch.ones(8, device=torch_xla.device())
    weights.square().mean().cpu()
    dist.init_process_group("gloo", timeout=timedelta(seconds=120))
    # Starting up may take long on a busy machine, but a step may not.
    group = dist.new_group(timeout=timedelta(seconds=PATIENCE))

    def step_once():
        loss = weights.square().mean().cpu()
        dist.all_reduce(loss, group=group)
        return loss.item()

    train(dist.get_rank(), step_once)
    dist.destroy_process_group()


def with_jax():
    import itertools

    import jax
    from jax._src import distributed

    rank, size, address = int(sys.argv[4]), int(sys.argv[5]), f"127.0.0.1:{sys.argv[6]}"
    timeouts = {"heartbeat_timeout_seconds": PATIENCE // 2, "shutdown_timeout_seconds": PATIENCE // 2}
    jax.distributed.initialize(address, size, rank, coordinator_bind_address=address, **timeouts)
    step, barriers = jax.jit(lambda x: (x * x).mean()), itertools.count()

    def step_once():
        loss = float(step(jax.numpy.ones(8)))
        distributed.global_state.client.wait_at_barrier(f"step_{next(barriers)}", PATIENCE * 1000)
        return loss

    train(rank, step_once)


{"torch": with_torch, "jax": with_jax}[framework]()
