"""Records of the graphs that a job compiled and ran."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

GraphFormat = Literal["hlo", "ir", "stablehlo", "dot"]

#: A folder of the user's may be called torch or jax too, so outside site-packages only known parts count.
_FRAMEWORK = re.compile(
    r"-packages/(?:torch|jax|jaxlib|IPython|ipykernel|absl)/|(?:^|/)torch_xla(?:_py)?/|/jax/_src/"
    r"|/torch/(?:_\w+(?:/|\.py)|(?:nn|optim|autograd|utils|distributed|fx|amp)/)"
    r"|/lib/python[\d.]+/(?!site-|dist-)|^<(?:frozen|eval_with_key)"
)
_INSTALLED = re.compile(r"/(?:site|dist)-packages/")


class Frame(NamedTuple):
    function: str
    file: str
    line: int


def user_frame(frames: Sequence[Frame]) -> Frame | None:
    """The innermost frame that is the user's own, or failing that, a library's other than the framework."""
    own = [frame for frame in frames if not _FRAMEWORK.search(frame.file)]
    return next((frame for frame in own if not _INSTALLED.search(frame.file)), own[0] if own else None)


def user_place(frames: Sequence[Frame]) -> str | None:
    chosen = user_frame(frames)
    return f"{chosen.file}:{chosen.line}" if chosen else None


@dataclass(frozen=True, slots=True)
class GraphText:
    """The text of a graph, kept once however often it is printed."""

    #: The compile cache's key where the log gives it, and else a digest.
    key: str
    format: GraphFormat
    line: int
    packed: bytes
    #: Each line's distance from the first in the file, where they aren't consecutive.
    offsets: tuple[int, ...] | None = None

    @property
    def text(self) -> str:
        return zlib.decompress(self.packed).decode(errors="replace")


@dataclass(frozen=True, slots=True)
class GraphUse:
    """One sighting of a graph."""

    #: `dump`: an entry of XLA_SAVE_TENSORS_FILE, which is an execution. `module`: HLO found anywhere else.
    #: `compile` and `execute`: a block of PT_XLA_DEBUG.
    kind: Literal["dump", "module", "compile", "execute"]
    key: str
    line: int
    where: str | None = None
    #: PT_XLA_DEBUG's words for what set it off.
    trigger: str | None = None


@dataclass(frozen=True, slots=True)
class JaxCompile:
    """`Finished XLA compilation of jit(f) in 0.2 sec`."""

    line: int
    function: str
    nanoseconds: int


@dataclass(frozen=True, slots=True)
class JaxArguments:
    """`Compiling jit(f) with global shapes and types ...`."""

    line: int
    function: str
    types: tuple[str, ...]
    mapping: str


class Difference(NamedTuple):
    #: The argument's name, where JAX gives one.
    name: str
    before: str
    after: str


@dataclass(frozen=True, slots=True)
class CacheMiss:
    """A `TRACING CACHE MISS` block."""

    line: int
    where: str
    function: str
    defined: str | None
    #: Whether another function was defined on the same line, as a lambda in a loop is.
    redefined: bool
    differences: tuple[Difference, ...]
    explanation: str
