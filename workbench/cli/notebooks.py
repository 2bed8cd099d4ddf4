"""`workbench new`, `ops`, `share`, `ship` and `test`."""

import json
from argparse import Namespace
from pathlib import Path

from workbench.cli.common import load_modules, note
from workbench.cli.inputs import read, shapes
from workbench.errors import WorkbenchError


def new(options: Namespace) -> None:
    """Write the notebook for a new op."""
    from workbench.support.process import jobs

    jobs.start()  # while torch is imported
    from workbench.notebook.new import new
    from workbench.notebook.uses import Model

    load_modules(options)
    if not (path := options.model) and (options.input or options.shape):
        raise WorkbenchError("--input and --shape are of a model: give --from MODEL too")
    model = path and Model(path, read(options.input, path), shapes(options.shape))
    print(f"wrote {new(options.op, options.output, model)}: open it, and write the body")


def ops(options: Namespace) -> None:
    """List who lowers each op on each target, and where that is written."""
    from workbench.notebook import listing

    load_modules(options)
    rows = listing.rows(options.pattern)
    print(json.dumps(rows, indent=1) if options.json else listing.as_text(rows))


def share(options: Namespace) -> None:
    """Write a copy of a notebook that installs the workbench, for Colab."""
    from workbench.notebook.share import share

    print(f"wrote {share(options.notebook, options.output, options.source, options.load)}")


def ship(options: Namespace) -> None:
    """Run a notebook and, if its checks are ok, write its exported cells to a module."""
    from workbench.notebook import ship

    if not options.check:
        module = ship.ship(options.notebook, options.output, options.output_dir, options.load)
        print(f"shipped {module}")
    elif diff := ship.drift(options.notebook, options.output):
        print(diff, end="", flush=True)
        raise WorkbenchError(f"the module differs from {options.notebook}: ship the notebook again")
    else:
        print(f"the module agrees with {options.notebook}")


def test(options: Namespace) -> int:
    """Run notebooks headless through papermill."""
    from workbench.notebook import headless, notebooks

    paths = notebooks.find(options.notebooks or [Path("notebooks")])
    parameters = {name: headless.parameter_value(text) for name, text in options.parameter}
    failed = 0
    for number, path in enumerate(paths):
        twin = path.name in (earlier.name for earlier in paths[:number])
        folder = options.output_dir / str(number) if twin else options.output_dir
        try:
            notebook = notebooks.read(path)
            executed = headless.run_notebook(path, notebook, folder, parameters, options.load)
            if options.save_outputs:
                if notebooks.read(path) != notebook:
                    raise WorkbenchError(f"{path} changed during the run, so it is left as it is")
                notebooks.write(path, executed)
            print(f"passed {path} (executed copy: {folder / path.name})", flush=True)
        except WorkbenchError as error:
            failed += 1
            note(f"error: {error}")
    print(f"{len(paths) - failed} passed, {failed} failed")
    return 1 if failed else 0
