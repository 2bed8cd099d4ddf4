"""Only `python -m workbench.runtime.opt`, which saved error reports name."""
