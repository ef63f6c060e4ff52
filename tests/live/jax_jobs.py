"""Small jobs on real JAX: `python jax_jobs.py JOB [NAME=VALUE ...]`, with faults marked as in torch_jobs.py."""

import ast
import sys
import tempfile
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

ONES = np.ones(4, np.float32)


def add(total, x):
    return total + x, x


def scan(mended=False):
    for _ in range(7):
        jax.lax.scan(add if mended else lambda total, x: (total + x, x), ONES[0], ONES)  # scan


def setting(mended=False):
    step = jax.jit(lambda x: x @ x)
    for precision in ("default", "high", "highest", "bfloat16", "tensorfloat32", "float32"):
        with jax.default_matmul_precision("high" if mended else precision):
            step(ONES)  # setting


def keys(mended=False):
    step = jax.jit(lambda batch: sum(batch.values()))
    for at in range(7):
        step({"x": ONES, "extra" if mended else f"extra{at}": ONES})  # keys


def static():
    step = jax.jit(lambda x, rate: x * rate, static_argnames="rate")
    for at in range(7):
        step(ONES, rate=at / 10)  # static


def weak(mended=False):
    @jax.jit
    def step(scale):
        # It stands for the tracing of a large model.
        time.sleep(1.2)
        return scale * ONES.sum()

    scale = jnp.float32(1) if mended else 1.0
    for _ in range(4):
        scale = step(scale)  # weak


def cached(folder, mended=False):
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

    @jax.jit
    def step(x):
        if not mended:
            jax.debug.print("{}", x[0])
        return x * 2

    step(ONES).block_until_ready()


def mesh_of_four():
    return Mesh(np.array(jax.devices()).reshape(2, 2), ("data", "model"))


def resharding(mended=False):
    mesh = mesh_of_four()

    @jax.jit
    def step(x):
        wanted = P("data", None, "model") if mended else P(None, ("model", "data"), None)
        return jax.lax.with_sharding_constraint(x * 2, NamedSharding(mesh, wanted))

    step(jax.device_put(np.ones((64, 256, 1024), np.float32), NamedSharding(mesh, P("data", None, "model"))))


def folding(mended=False):
    table = np.ones((1500, 4000), np.float32)
    step = jax.jit(
        lambda x, given: x + jnp.max(jnp.asarray(table) if given is None else given, axis=1).sum()
    )  # folding
    step(ONES, table if mended else None)


def train(sharded=True):
    import orbax.checkpoint as ocp

    mesh = mesh_of_four()

    @jax.jit
    def step(weights, x):
        loss, gradient = jax.value_and_grad(lambda weights: jnp.tanh(x @ weights).mean())(weights)
        return weights - 0.1 * gradient, loss

    weights = jax.device_put(np.ones((4096, 8), np.float32), NamedSharding(mesh, P()))
    x = jax.device_put(np.ones((1024, 4096), np.float32), NamedSharding(mesh, P("data") if sharded else P()))
    with tempfile.TemporaryDirectory() as folder, ocp.CheckpointManager(folder) as manager:
        for at in range(1, 13):
            weights, loss = step(weights, x)
            print(f"step {at} loss {loss:.4f}", flush=True)
            if at % 6 == 0:
                manager.save(at, args=ocp.args.StandardSave({"weights": weights}))


if __name__ == "__main__":
    given = (argument.partition("=") for argument in sys.argv[2:])
    globals()[sys.argv[1]](**{name: ast.literal_eval(value) for name, _, value in given})
