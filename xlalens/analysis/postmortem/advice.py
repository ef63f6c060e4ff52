"""What to do about a cause, given what the log shows of the job."""

from xlalens.analysis.postmortem.incidents import Scene
from xlalens.model.events import Signature

_DUMP_STACKS = (
    "Next time it hangs, dump every worker's stacks (`py-spy dump`, or faulthandler.dump_traceback_later), "
    "and look for the one that differs."
)


def advice_for(scene: Scene, signature: Signature) -> str:
    if signature.serving_advice and any(each.has("serves") for each in scene.incidents):
        return signature.serving_advice
    return signature.advice


def advice_without_cause(scene: Scene, fallout: Signature, is_named: bool) -> str:
    if fallout.advice:
        return advice_for(scene, fallout)
    whose = "that worker's" if is_named else "each worker's"
    if fallout.kind == "hang":
        return f"Read the end of {whose} own log. {_DUMP_STACKS}"
    return (
        f"Fetch {whose} own log with its stderr, and `dmesg -T` from its host. "
        "On a TPU, libtpu's /tmp/tpu_logs/tpu_driver.* may hold the only trace."
    )
