"""Simulated failed pods: any launcher and kind of failure, with skewed clocks and shuffled delivery."""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta

START = datetime(2025, 3, 9, 14)


def traceback(message, function="train"):
    return [
        "Traceback (most recent call last):",
        f'  File "/srv/job/train.py", line 88, in {function}',
        "    step(batch)",
        *message.split("\n"),
    ]


#: What the culprit prints, and its exit status. None is a worker that never exits.
CULPRITS = {
    "device-oom": (
        traceback(
            "RuntimeError: RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm. Used 16.52G of 15.98G hbm."
        ),
        1,
    ),
    "host-oom": (traceback("MemoryError"), 1),
    "exception": (traceback("KeyError: 'labels'"), 1),
    "compile-error": (
        traceback("jax.errors.JaxRuntimeError: INTERNAL: Mosaic failed to compile TPU kernel: bad layout"),
        1,
    ),
    "crash": (
        [
            "*** SIGSEGV (@0x10) received by PID 41 (TID 47) on cpu 2; stack trace: ***",
            "PC: @ 0x7f11 (unknown) decode()",
        ],
        -11,
    ),
    "killed": (["bash: line 1:  4102 Killed                  python3 train.py"], -9),
    "hang": ([], None),
    "lost": ([], None),
    "preemption": (["W0309 14:01:00.000001 7 preemption_notifier.cc:89] SIGTERM caught at 2025-03-09T14:01:00"], -15),
    "hardware": (
        ["E0309 14:01:00.000001 7 link.cc:9] Non-optical ICI link failure at chip location 2, port id 1."],
        -6,
    ),
    "device-busy": (
        traceback("RuntimeError: TPU initialization failed: open(/dev/vfio/0): Device or resource busy"),
        1,
    ),
    "version-mismatch": (
        traceback("RuntimeError: jaxlib is version 0.4.1, but this version of jax requires version >= 0.4.7."),
        1,
    ),
    "launch": (["user@10.0.0.3: Permission denied (publickey)."], 255),
    "nan": (["Aborting training due to NaN loss."], 1),
    "diverged": (traceback("AssertionError: sync_global_devices name mismatch ('save')."), 1),
    "unknown": (["E0309 14:01:00.000001 7 ring.cc:9] the ring is out of joint"], 1),
}
BEFORE_STEPS = ("device-busy", "version-mismatch", "launch")
LAUNCHERS = ("xla_dist", "torchrun", "kubectl", "cloud", "ray", "srun", "mpirun", "gcloud", "files", "custom")
CUSTOM_PREFIX = r"(?P<worker>node\d+) \| "


def fallout(chance, kind, culprit):
    task = f"/job:jax_worker/replica:0/task:{culprit}"
    timeouts = [
        traceback(
            "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 25000ms for recv operation to complete"
        ),
        traceback(
            f"XlaRuntimeError: DEADLINE_EXCEEDED: Barrier timed out. Id: save. Some timed out task names:\n{task}"
        ),
    ]
    losses = [
        traceback("RuntimeError: Failed to meet rendezvous 'epoch_end': Socket closed (14)"),
        [
            "F0309 14:01:45.000100 3 client.h:80] Terminating process because of: The following tasks are unhealthy (stopped sending heartbeats):",
            task,
            "*** Check failure stack trace: ***",
            "Fatal Python error: Aborted",
        ],
    ]
    return chance.choice(timeouts if kind == "hang" else losses if kind == "lost" else timeouts + losses)


@dataclass
class Pod:
    files: dict
    culprit: str


def simulate(chance, launcher, kind, size):
    culprit, steps = chance.randrange(size), 0 if kind in BEFORE_STEPS else chance.randint(3, 6)
    victims_say = fallout(chance, kind, culprit)
    outputs, statuses = [], []
    for n in range(size):
        lines = ["E0309 14:00:04.201877 22 cuda_driver.cc:328] failed call to cuInit: UNKNOWN ERROR (303)"] * (
            chance.random() < 0.5
        )
        for step in range(steps - (n == culprit and chance.random() < 0.5)):
            if step == 1 and chance.random() < 0.1 and steps > 3:
                lines += traceback("OSError: image file is truncated", "load")
            lines.append(f"completed step: {step}, seconds: 1.002, loss: 6.1")
        last_words, status = CULPRITS[kind] if n == culprit else (victims_say, 1)
        # The launcher stops some victims before they notice anything.
        stopped = n != culprit and n != (culprit + 1) % size and chance.random() < 0.05
        outputs.append(lines + ([] if stopped else last_words))
        statuses.append(None if stopped else status)
    names = {"kubectl": "job-0-{}-x7c4q", "cloud": "job-0-{}-x7c4q", "ray": "10.0.9.{}", "custom": "node{}"}.get(
        launcher, "{}"
    )
    return Pod(deliver(chance, launcher, outputs, statuses, names), names.format(culprit))


def deliver(chance, launcher, outputs, statuses, names):
    if launcher == "files":
        return {
            f"logs/worker-{n}.log": "starting\n" + "".join(f"{line}\n" for line in lines)
            for n, lines in enumerate(outputs)
        }
    if launcher == "gcloud":
        return {"run.log": "\n".join(unlabelled(chance, outputs, statuses)) + "\n"}
    turns = [n for n, lines in enumerate(outputs) for _ in lines]
    chance.shuffle(turns)
    waiting, skews = [iter(lines) for lines in outputs], [chance.randint(-90, 90) for _ in outputs]
    lines = [(n, START + timedelta(seconds=at / 10 + skews[n]), next(waiting[n])) for at, n in enumerate(turns)]
    if launcher == "cloud":
        entries = [
            {
                "resource": {"labels": {"pod_name": names.format(n)}},
                "textPayload": text,
                "timestamp": f"{time.isoformat()}Z",
            }
            for n, time, text in sorted(lines, key=lambda line: line[1], reverse=True)
        ]
        return {
            "export.json": json.dumps(entries, indent=2)
            if chance.random() < 0.5
            else "\n".join(map(json.dumps, entries))
        }
    form = {
        "xla_dist": "{time:%Y-%m-%d %H:%M:%S} 10.0.0.2 [{name}] {text}\n",
        "torchrun": "[default{name}]:{text}\n",
        "kubectl": "[pod/{name}/main] {text}\n",
        "ray": "\x1b[36m(Trainer pid=14079, ip={name})\x1b[0m {text}\n",
        "srun": "{name:>3}: {text}\n",
        "mpirun": "[1,{name}]<stdout>:{text}\n",
        "custom": "{name} | {text}\n",
    }[launcher]
    text = "".join(form.format(name=names.format(n), time=time, text=text) for n, time, text in lines)
    if launcher == "torchrun":
        first = chance.choice([n for n, status in enumerate(statuses) if status])
        text += f"E0309 14:02:00.000001 1 api.py:882] failed (exitcode: {statuses[first]}) local_rank: {first} (pid: 7) of binary: python\n"
    return {"run.log": text}


def unlabelled(chance, outputs, statuses):
    """All workers' steps, then each one's last words, with gcloud's line about its exit some time after."""
    lines = [f"SSH: Attempting to connect to worker {n}..." for n in range(len(outputs))]
    lines += sorted(line for output in outputs for line in output if line.startswith("completed"))
    late = []
    for n in chance.sample(range(len(outputs)), len(outputs)):
        steps = [at for at, line in enumerate(outputs[n]) if line.startswith("completed")]
        lines += outputs[n][steps[-1] + 1 if steps else 0 :]
        if statuses[n]:
            late.append(
                f"##### Command execution on worker {n} failed with exit status {statuses[n] if statuses[n] > 0 else 128 - statuses[n]}. Continuing."
            )
        if chance.random() < 0.8:
            lines, late = lines + late, []
    return lines + late
