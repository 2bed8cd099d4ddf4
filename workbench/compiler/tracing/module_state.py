"""Keeping a trace from leaving its fake tensors in the user's modules."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.nn.modules.module import register_module_forward_pre_hook


@contextmanager
def modules_restored() -> Iterator[dict[int, str]]:
    """On exit the dict names, by id, each tensor that a module's forward had replaced."""
    tracing_thread = threading.get_ident()
    saved: dict[int, tuple[str, list[tuple[dict, dict]]]] = {}
    replaced: dict[int, str] = {}

    def save(module: torch.nn.Module, _: object) -> None:
        if threading.get_ident() == tracing_thread and id(module) not in saved:
            tables = [(table, dict(table)) for table in (vars(module), module._buffers)]
            saved[id(module)] = (type(module).__name__, tables)

    try:
        with register_module_forward_pre_hook(save):
            yield replaced
    finally:
        for owner, tables in saved.values():
            for table, before in tables:
                for name, old in before.items():
                    if torch.is_tensor(old) and table.get(name) is not old:
                        replaced[id(old)] = f"{owner}.{name}"
                table.clear()
                table.update(before)
