"""Which ops an audit takes."""

import fnmatch
import re
from collections.abc import Sequence

import onnx
import torch

from workbench.checking.cases import samples
from workbench.core import registry
from workbench.errors import WorkbenchError
from workbench.support import schemas
from workbench.support.process import jobs
from workbench.support.process.pool import in_a_fork
from workbench.support.torch_private import eager

_UNSPECIFIED = re.compile(r"aten\.(new_)?empty|onnx\.(Random|Bernoulli|Multinomial)")


def chosen(patterns: Sequence[str], shard: str) -> list[str]:
    """A pattern is `aten`, `onnx`, a name, or one with `*`. A name stands for its overloads too."""
    place = re.fullmatch(r"(\d+)/(\d+)", shard)
    if not place or not 1 <= int(place[1]) <= int(place[2]):
        raise WorkbenchError(f"--shard must be I/N, with I from 1 to N, not {shard!r}")
    spelt = [p.removeprefix("torch.ops.").replace("::", ".") for p in patterns or ["aten", "onnx"]]
    every = sorted({f"onnx.{s.name}" for s in onnx.defs.get_all_schemas() if not s.domain})
    if not all(pattern.startswith("onnx") for pattern in spelt):
        every = in_a_fork(_with_an_opinfo, "listing PyTorch's ops", jobs.DEFAULT_SECONDS) + every
    every = [name for name in every if not _UNSPECIFIED.match(name)]
    found: set[str] = set()
    for pattern in spelt:
        if not (matches := [name for name in every if _matches(name, pattern)]):
            raise WorkbenchError(
                f"no op with samples matches {pattern!r}: give aten, onnx, a name such as "
                "aten.sort, or a pattern such as 'onnx.Reduce*'"
            )
        found.update(matches)
    return sorted(found)[int(place[1]) - 1 :: int(place[2])]


def _matches(name: str, pattern: str) -> bool:
    forms = [f"{start}{pattern}{end}" for start in ("", "aten.", "onnx.") for end in ("", ".*")]
    return any(fnmatch.fnmatchcase(n, form) for n in (name, f"{name}.default") for form in forms)


def _with_an_opinfo() -> list[str]:
    """Less those that are random, or write to an argument."""
    names = []
    for op in (registry.op_named(name) for name in eager.op_names() if name.startswith("aten.")):
        is_pure = (
            not eager.schema(op).is_mutable and torch.Tag.nondeterministic_seeded not in op.tags
        )
        names += [schemas.op_name(op)] if is_pure and samples.infos_of(op) else []
    return names
