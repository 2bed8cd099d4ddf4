"""Generated torch programs against eager torch, in turn with static and dynamic shapes."""

import argparse
import contextlib
import importlib
import sys
from collections import Counter
from pathlib import Path

from workbench.checking import check
from workbench.support.process import pool

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
VERDICT = importlib.import_module("random_programs").verdict


def config_of(options: argparse.Namespace, seed: int) -> tuple[str, bool]:
    runners, shapes = options.runner.split(","), options.shapes.split(",")
    return runners[seed // 2 % len(runners)], shapes[seed % len(shapes)] == "dynamic"


def verdict_on(options: argparse.Namespace, seed: int) -> tuple[str, str]:
    return VERDICT(seed, *config_of(options, seed), options.target)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the first program")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seeds", type=int, nargs="+", help="only these")
    parser.add_argument("--target", default="linalg")
    parser.add_argument("--runner", default="jit,iree", help="or stock, for IREE's own tools")
    parser.add_argument("--shapes", default="static,dynamic")
    parser.add_argument("--jobs", type=int, default=check.default_jobs())
    options = parser.parse_args()
    seeds = options.seeds or range(options.seed, options.seed + options.count)
    counts: Counter = Counter()
    check.warm_up()
    with contextlib.closing(pool.Pool(options, options.jobs)) as forks:
        for n, result in forks.as_they_end(verdict_on, [(s,) for s in seeds], "programs", 300):
            verdict, words = result if isinstance(result, tuple) else ("crashed", result)
            counts[verdict] += 1
            if verdict != "correct":
                runner, dynamic = config_of(options, seeds[n])
                shapes = "dynamic" if dynamic else "static"
                print(f"== {verdict}: seed {seeds[n]}, {runner}, {shapes}\n{words}", flush=True)
    print(dict(counts))
    return int(counts["wrong"] + counts["crashed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
