"""What a function updates in place: its arguments, and its state, such as a module's buffers.

A program changes nothing. It takes the state as further arguments, and returns the new values.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from workbench.errors import WorkbenchError
from workbench.support import libraries, tensors
from workbench.support.torch_private.eager import OnCall, storage, version
from workbench.support.torch_private.tracer import modules_restored


class WritesToState(WorkbenchError):
    """A trace has met a write to a tensor that outlives the call."""


def with_updates(function: Callable, state: Sequence[Tensor] = ()) -> Callable:
    """Its last arguments stand for the `state`. It also returns each argument that has changed."""

    @functools.wraps(function, updated=())
    def call(*values: Any) -> Any:
        count = len(values) - len(state)
        stand_ins = {id(old): new for old, new in zip(state, values[count:], strict=True)}
        before = {id(x): (x, version(x)) for x in tensors.tensors_in(values)}
        if state:
            returned = _replacing(lambda x: stand_ins.get(id(x), x), function, values[:count])
        else:
            returned = function(*values)
        libraries.register_containers(returned)
        known = {*map(id, tensors.leaves(returned))}
        given = (x for x in tensors.tensors_in(values[:count]) if id(x) not in known)
        changed = [x for x in given if id(x) not in before or before[id(x)][1] != version(x)]
        return [returned, *changed, *values[count:]] if changed or state else returned

    return call


def state_of(function: Callable, args: Sequence) -> list[Tensor]:
    """The tensors from outside to which a call writes, in the order of their first use.

    The call gets a copy of each, and so changes none.
    """
    copies, own = WeakIdKeyDictionary(), WeakIdKeyDictionary()
    own.update(dict.fromkeys(tensors.tensors_in(args)))

    def copied(x: Tensor) -> Tensor:
        if x in own or isinstance(x, torch.nn.Parameter):
            return x
        if x not in copies:
            copies[x] = (copy := x.clone()), version(copy)
        return copies[x][0]

    def noted(results: Any) -> None:
        own.update(dict.fromkeys(tensors.tensors_in(results)))

    _replacing(copied, function, args, noted)
    state = [x for x, (copy, before) in copies.items() if version(copy) != before]
    if any(sum(storage(x) == storage(other) for other in copies) > 1 for x in state):
        raise WorkbenchError("an updated buffer shares its memory with another: give it its own")
    return state


def _replacing(change: Callable, function: Callable, args: Sequence, noted: Callable = id) -> Any:
    def changed(values: Any) -> Any:
        return tensors.map_tensors(values, lambda _, x: change(x))

    def on_call(func: Callable, args: tuple, kwargs: dict) -> Any:
        noted(results := func(*changed(args), **changed(kwargs)))
        return results

    with modules_restored(), OnCall(on_call):
        returned = function(*args)
    libraries.register_containers(returned)
    return changed(returned)


class InEagerMode:
    """A function with the results of its program. Each call starts from the state as it is now."""

    def __init__(self, function: Callable) -> None:
        self.__wrapped__ = function
        self._state: list[Tensor] | None = None

    def __call__(self, *args: Any) -> Any:
        if self._state is None:
            with torch.random.fork_rng(devices=[]):
                copies = tensors.map_tensors(args, lambda _, x: x.clone())
                self._state = state_of(self.__wrapped__, copies)
        return with_updates(self.__wrapped__, self._state)(*args, *map(torch.clone, self._state))

    @property
    def for_timing(self) -> Callable:
        """Without this class's own cost, unless that would change the caller's state."""
        return self.__wrapped__ if self._state == [] else self
