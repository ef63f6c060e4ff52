"""Simulated failed pods: any launcher and kind of failure, with skewed clocks and shuffled delivery."""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta

START = datetime(2025, 3, 9, 14)


def traceback(message, function="<module>"):
    """`function` is the outermost frame: the one that caught the exception, if any did."""
    return [
        "Traceback (most recent call last):",
        f'  File "/srv/job/train.py", line 88, in {function}',
        "    step(batch)",
        *message.split("\n"),
    ]


def glog(level, message):
    return f"{level}0309 14:01:00.000001 7 core.cc:9] {message}"


#: The ways in which a culprit can end: what it prints, and its exit status. None is a worker that never exits.
CULPRITS = {
    "device-oom": [
        (
            traceback(
                "RuntimeError: RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm. Used 16.52G of 15.98G hbm."
            ),
            1,
        ),
        (traceback("ValueError: RESOURCE_EXHAUSTED: Attempting to allocate 2.00G. That was not possible."), 1),
        ([glog("E", "Out of memory while trying to allocate 800 bytes."), *traceback("RuntimeError: see above")], 1),
    ],
    "host-oom": [
        (traceback("MemoryError"), 1),
        (["terminate called after throwing an instance of 'std::bad_alloc'", "  what():  std::bad_alloc"], -6),
    ],
    "exception": [
        (traceback("KeyError: 'labels'"), 1),
        (traceback("app.errors.BadShard: shard 7 is empty", "main"), 1),
        ([*traceback("IndexError: 9"), "wandb: Waiting for W&B process to finish", "wandb: Synced 4 files"], 1),
    ],
    "compile-error": [
        (traceback("jax.errors.JaxRuntimeError: INTERNAL: Mosaic failed to compile TPU kernel: bad layout"), 1),
        (traceback("RuntimeError: Error while lowering: [] aten::nonzero"), 1),
    ],
    "crash": [
        (
            [
                "*** SIGSEGV (@0x10) received by PID 41 (TID 47) on cpu 2; stack trace: ***",
                "PC: @ 0x7f11 (unknown) decode()",
            ],
            -11,
        ),
        (["python3: src/ring.cc:7: void turn(): Assertion `slot < size' failed."], -6),
        (["terminate called after throwing an instance of 'std::out_of_range'", "  what():  map::at"], -6),
    ],
    "killed": [(["bash: line 1:  4102 Killed                  python3 train.py"], -9), (["Killed"], -9)],
    "hang": [([], None)],
    "lost": [([], None)],
    "preemption": [
        ([glog("W", "SIGTERM caught at 2025-03-09T14:01:00")], -15),
        (["*** SIGTERM received by PID 41 (TID 41) on cpu 2 from PID 1; stack trace: ***"], -15),
    ],
    "hardware": [([glog("E", "Non-optical ICI link failure at chip location 2, port id 1.")], -6)],
    "device-busy": [
        (traceback("RuntimeError: TPU initialization failed: open(/dev/vfio/0): Device or resource busy"), 1),
        (traceback("RuntimeError: ABORTED: The TPU is already in use by process with pid 7."), 1),
    ],
    "version-mismatch": [
        (traceback("RuntimeError: jaxlib is version 0.4.1, but this version of jax requires version >= 0.4.7."), 1),
        (traceback("ImportError: _XLAC.so: undefined symbol: _ZN2at4_ops"), 1),
    ],
    "launch": [
        (["user@10.0.0.3: Permission denied (publickey)."], 255),
        (["python3: can't open file '/srv/job/train.py': [Errno 2] No such file or directory"], 2),
        (["run.sh: line 3: python: command not found"], 127),
    ],
    "nan": [(["Aborting training due to NaN loss."], 1)],
    "diverged": [(traceback("AssertionError: sync_global_devices name mismatch ('save')."), 1)],
    "unknown": [([glog("E", "the ring is out of joint")], 1)],
}
#: What any worker may print and outlive.
SURVIVED = [
    traceback("OSError: image file is truncated", "load"),
    [glog("W", "upload failed, retrying"), *traceback("ConnectionResetError: reset", "run_upload")],
    traceback("RuntimeError: RESOURCE_EXHAUSTED: Attempting to allocate 9.00G. That was not possible.", "try_size"),
    ["Exception ignored in: <function Loader.__del__ at 0x7f00>", *traceback("ValueError: closed", "close")],
    [glog("E", "no such metadata key")],
]
NOISE = [
    glog("E", "failed call to cuInit: UNKNOWN ERROR (303)"),
    "run.sh: line 1: module: command not found",
    "errors so far: 0",
]
BEFORE_STEPS = ("device-busy", "version-mismatch", "launch")
LAUNCHERS = ("xla_dist", "torchrun", "kubectl", "cloud", "ray", "srun", "mpirun", "gcloud", "files", "custom")
NAMES = {"kubectl": "job-0-{}-x7c4q", "cloud": "job-0-{}-x7c4q", "ray": "10.0.9.{}", "custom": "node{}"}
SIGNALS = {-6: "Aborted", -9: "Killed", -11: "Segmentation fault", -15: "Terminated"}
AT_WORK = ("reading", "loading", "building", "completed")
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
    return chance.choice(
        timeouts if kind == "hang" else losses if kind in ("lost", "preemption") else timeouts + losses
    )


@dataclass
class Pod:
    files: dict
    culprit: str
    #: The workers that the log can't tell from the culprit, with it.
    alike: list


def simulate(chance, launcher, kind, size):
    culprit, steps = chance.randrange(size), 0 if kind in BEFORE_STEPS else chance.randint(4, 7)
    victims_say, culprit_ends = fallout(chance, kind, culprit), chance.choice(CULPRITS[kind])
    is_behind = steps and chance.random() < 0.5
    outputs, statuses, stopped = [], [], []
    for n in range(size):
        lines = [line for line in NOISE if chance.random() < 0.3]
        lines += ["reading flags", "loading the model", "building the mesh"]
        for step in range(steps - (n == culprit and is_behind)):
            if step == 1 and chance.random() < 0.2:
                lines += chance.choice(SURVIVED)
            lines.append(f"completed step: {step}, seconds: 1.002, loss: 6.1")
        last_words, status = culprit_ends if n == culprit else (victims_say, 1)
        # The launcher stops some victims before they notice anything.
        may_stop = n != culprit and kind != "preemption" and len(stopped) + 2 < size / 2
        if may_stop and chance.random() < 0.05:
            last_words, status = [], None
            stopped.append(n)
        outputs.append(lines + last_words)
        statuses.append(status)
    names = NAMES.get(launcher, "{}")
    # Only a worker that the launcher numbers can be the task that a message names.
    is_named = launcher not in NAMES and any("/task:" in line for line in victims_say)
    is_shown = culprit_ends[0] or is_named or (is_behind and launcher != "gcloud")
    alike = [names.format(n) for n in sorted([culprit, *([] if is_shown else stopped)])]
    return Pod(deliver(chance, launcher, outputs, statuses, culprit), names.format(culprit), alike)


def deliver(chance, launcher, outputs, statuses, culprit):
    names = NAMES.get(launcher, "{}")
    if launcher in ("files", "kubectl", "cloud") and chance.random() < 0.5:
        for lines, status in zip(outputs, statuses, strict=True):
            lines += [f"EXIT_CODE={as_shell_says(status)}"] if status else []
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
    exited = [n for n, status in enumerate(statuses) if status]
    first = culprit if culprit in exited and chance.random() < 0.7 else chance.choice(exited)
    if launcher == "srun" and chance.random() < 0.7:
        how = SIGNALS.get(statuses[first], f"Exited with exit code {statuses[first]}")
        others = ",".join(str(n) for n in range(len(statuses)) if n != first)
        text += f"srun: error: n1: task {first}: {how}\nsrun: Terminating StepId=5.0\n"
        text += "0: slurmstepd: error: *** STEP 5.0 ON n1 CANCELLED AT 2025-03-09T14:03:00 ***\n"
        text += f"srun: error: n1: tasks {others}: {chance.choice(['Terminated', 'Killed'])}\n"
    if launcher == "mpirun" and statuses[first] < 0:
        text += f"prterun noticed that process rank {first} with PID 7 on node n1 exited on\nsignal {-statuses[first]} (x).\n"
    if launcher == "torchrun":
        text += f"E0309 14:02:00.000001 1 api.py:882] failed (exitcode: {statuses[first]}) local_rank: {first} (pid: 7) of binary: python\n"
    return {"run.log": text}


def as_shell_says(status):
    return status if status > 0 else 128 - status


def unlabelled(chance, outputs, statuses):
    """All workers' steps, then each one's last words, with gcloud's line about its exit some time after."""
    lines = [f"SSH: Attempting to connect to worker {n}..." for n in range(len(outputs))]
    lines += sorted(line for output in outputs for line in output if line.startswith(AT_WORK))
    late = []
    for n in chance.sample(range(len(outputs)), len(outputs)):
        steps = [at for at, line in enumerate(outputs[n]) if line.startswith(AT_WORK)]
        lines += outputs[n][steps[-1] + 1 if steps else 0 :]
        if statuses[n]:
            late.append(
                f"##### Command execution on worker {n} failed with exit status {as_shell_says(statuses[n])}. Continuing."
            )
        if chance.random() < 0.8:
            lines, late = lines + late, []
    return lines + late
