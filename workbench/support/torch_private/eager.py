"""Ops, their schemas and dispatch, tensors' bookkeeping, and PyTorch's own test data."""

from collections.abc import Callable
from typing import Any, TypeGuard

import torch
from torch._ops import OpOverload, OpOverloadPacket
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

__all__ = ["OpOverload", "OpOverloadPacket", "pytree"]

aten = torch.ops.aten
ITEM, ASSERT_NUMBER = aten._local_scalar_dense.default, aten._assert_scalar.default
ASSERT_TENSOR = aten._assert_async.default, aten._assert_async.msg
CONJUGATES, GROUPED_MM = (aten._conj.default, aten._conj_physical.default), aten._grouped_mm.default


def schema(op: OpOverload) -> torch.FunctionSchema:
    return op._schema


def is_traceable(op: object) -> TypeGuard[OpOverload]:
    """False for what occurs only in IR: ONNX ops, and TorchScript's, such as the hacked twins."""
    return isinstance(op, OpOverload) and torch._C._dispatch_has_kernel(op.name())


def is_composite(op: object) -> bool:
    """Whether torch splits it into other ops before any trace sees it."""
    return is_traceable(op) and op._can_decompose()


def decomposition_of(op: OpOverload) -> Callable | None:
    """PyTorch's own."""
    from torch._decomp import decomposition_table

    return op.decompose if is_composite(op) else decomposition_table.get(op)


def op_names() -> list[str]:
    return [name.replace("::", ".") for name in torch._C._dispatch_get_all_op_names()]


def static_size(size: int | torch.SymInt | None) -> int | None:
    return size.node.maybe_as_int() if isinstance(size, torch.SymInt) else size


def version(tensor: torch.Tensor) -> int:
    """It changes when the tensor is written to."""
    return tensor._version


def storage(tensor: torch.Tensor) -> int:
    """Equal for tensors that are views of one another, fake ones too."""
    return tensor.untyped_storage()._cdata


class OnCall(TorchFunctionMode):
    """Sends each call of a torch function to `handle(function, args, kwargs)`."""

    def __init__(self, handle: Callable[[Any, tuple, dict], Any]) -> None:
        self.handle = handle

    def __torch_function__(self, f: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        return self.handle(f, args, kwargs or {})


class Intercept(TorchDispatchMode):
    """As `OnCall`, for the ops that those functions dispatch to."""

    def __init__(self, handle: Callable[[Any, tuple, dict], Any]) -> None:
        super().__init__()
        self.handle = handle

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        return self.handle(op, args, kwargs or {})


def hide_gpus() -> None:
    """A fork may not start CUDA if its parent has, as any trace does where there is a card."""
    torch.cuda.is_available = lambda: False
    torch.cuda.device_count = lambda: 0


def op_infos() -> list:
    """Importing them takes seconds and changes torch's global state, so call this in a child."""
    from torch.testing._internal.common_methods_invocations import op_db

    return op_db
