"""Plants each kind of recompile, each at a call site of its own. `torch` or `jax` picks the framework."""

import sys
from functools import partial


def with_torch():
    import torch
    import torch_xla

    device = torch_xla.device()
    table = torch.randn(16, 16).to(device)
    kept = []
    for n in range(6):
        kept[:] = [torch.randn(4, 3 + n).to(device).mean(1)]
        torch_xla.sync()  # shape
    for dtype in (torch.float32, torch.bfloat16, torch.int32, torch.int64):
        kept[:] = [torch.ones(4, dtype=dtype).to(device).abs()]
        torch_xla.sync()  # dtype
    for n in range(6):
        kept[:] = [torch.nn.functional.pad(table, (1, 1), value=n + 2.0)]
        torch_xla.sync()  # constant
    for n in range(6):
        kept[:] = [table[n : n + 2].exp()]
        torch_xla.sync()  # attribute
    for n in range(6):
        kept[:] = [table.sin()]
        for _ in range(n):
            kept[0] = kept[0].cos()
        torch_xla.sync()  # structure


def with_spmd():
    import torch
    import torch_xla
    import torch_xla.distributed.spmd as xs

    torch_xla.runtime.use_spmd()
    mesh, kept = xs.Mesh(list(range(4)), (2, 2), ("x", "y")), []
    for spec in (("x", None), (None, "x"), ("x", "y"), ("y", "x")):
        tensor = torch.randn(8, 8).to(torch_xla.device())
        xs.mark_sharding(tensor, mesh, spec)
        kept[:] = [tensor.exp()]
        torch_xla.sync()  # sharding


def with_jax():
    import jax
    import numpy as np

    jax.config.update("jax_num_cpu_devices", 4)
    mesh, x = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 2)), ("x", "y")), np.ones((4, 4), np.float32)

    @jax.jit
    def shape(x):
        return x + 1

    @jax.jit
    def dtype(x):
        return x + 2

    @partial(jax.jit, static_argnums=1)
    def constant(x, n):
        return x + n

    @jax.jit
    def sharding(x):
        return x + 3

    for n, (kind, spec) in enumerate(zip("fedh", (("x",), ("y",), (None, "x"), ("x", "y")), strict=True)):

        def structure(x):
            return x + 4

        shape(np.ones((n + 2, 4), np.float32))
        dtype(x.astype(kind if kind != "d" else "i"))
        constant(x, n + 5)
        sharding(jax.device_put(x, jax.NamedSharding(mesh, jax.sharding.PartitionSpec(*spec))))
        jax.jit(structure)(x)


{"torch": with_torch, "spmd": with_spmd, "jax": with_jax}[sys.argv[1]]()
