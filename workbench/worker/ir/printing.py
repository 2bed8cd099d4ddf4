"""Text that both torch-mlir and IREE parse, although they are built on different LLVM commits."""

import re
from typing import Any

from torch_mlir import ir

from workbench.worker.ir import edits, mlir


def to_text(code: bytes, options: dict[str, Any], one_of_several: bool = False) -> str:
    with mlir.opened(code) as module:
        text = portable(module, **options)
        if one_of_several and "dense_resource" not in text:
            # Without aliases such as #map, the parts of a file also parse as one.
            text = portable(module, **options, use_local_scope=True) + "\n"
        return text


def portable(module: ir.Module, **options: Any) -> str:
    if not any(map(_syntax_differs, mlir.walk(module))):
        return module.operation.get_asm(**options)
    copy, was_allowed = module.operation.clone(ip=False), module.context.allow_unregistered_dialects
    edits.hide([*filter(_syntax_differs, mlir.walk(copy))])  # so that they print in generic form
    module.context.allow_unregistered_dialects = was_allowed
    text = copy.get_asm(**options, assume_verified=True)
    return re.sub(rf'(?m)^([^"\n]*"){re.escape(edits.HIDDEN)}(?=tosa|tm_tensor)', r"\1", text)


def _syntax_differs(op: ir.Operation) -> bool:
    return op.name == "tm_tensor.scatter" or (
        op.name.startswith("tosa.") and len(op.attributes) > 0
    )
