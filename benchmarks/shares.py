"""Where a step's time goes, in the rows that have a goal and in the races.

    python benchmarks/shares.py [--only TEXT ...] [--seconds 2] [--record]

Timers go around the envs and the compiled calls. XLA's profiler then divides those calls between
matrix products and the other operations.
"""

import collections
import re
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import page
from probe_rate import rate, warmed_up
from races import RACES
from speed import ROWS

import canter
from canter.algorithms.registry import BUILT_IN

_OPERATION = re.compile(r"fusion|^dot|^copy|^wrapped")
_PRODUCT = re.compile(r"^dot|^ynn")  # that library's fusions also take the larger sums


def timing(owner: Any, method: str, seconds: dict[str, float], name: str) -> None:
    function = getattr(owner, method)

    def timed(*arguments: Any) -> Any:
        started = time.perf_counter()
        result = function(*arguments)
        seconds[name] += time.perf_counter() - started
        return result

    setattr(owner, method, timed)


def share_of_products(run: canter.Run, steps: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            run.advance(steps)
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.pb"))))
    events = [x for plane in profile.planes for line in plane.lines for x in line.events]
    operations = [(x.name, x.duration_ns) for x in events if _OPERATION.search(x.name)]
    return sum(x for name, x in operations if _PRODUCT.search(name)) / sum(x for _, x in operations)


def shares(algorithm: canter.Algorithm, env: str, envs: int | None, duration: float) -> list[str]:
    with canter.Run(algorithm, env, steps=10**6, envs=envs, eval_every=0, progress=False) as run:
        chunk = warmed_up(run)
        products = share_of_products(run, chunk)
        learner, seconds = run._learner, collections.defaultdict(float)
        timing(learner.lanes, "step", seconds, "env")
        timing(learner._player.acting, "read", seconds, "acting")
        timing(learner._learning, "change", seconds, "updates")
        timing(run, "advance", seconds, "all")
        steps_a_second = rate(lambda: run.advance(chunk), chunk, duration)
    whole, updates = seconds.pop("all"), seconds["updates"]
    parts = [seconds["env"], seconds["acting"], updates * products, updates * (1 - products)]
    percentages = [f"{x / whole:.0%}" for x in (*parts, whole - sum(parts))]
    return [f"{1e6 / steps_a_second:,.0f}", *percentages]


def main() -> None:
    parser = page.parser(__doc__)
    parser.add_argument("--seconds", type=float, default=2)
    given = parser.parse_args()
    jobs = {
        row.name: (BUILT_IN[row.algorithm].paper(**row.settings), row.env, row.envs)
        for row in ROWS
        if row.goal
    } | {f"Race on {x.env}": (getattr(canter, x.algorithm)(), x.env, None) for x in RACES if x.goal}
    tables = page.Tables(given.record)
    for name, job in jobs.items():
        if page.is_wanted(name, given):
            tables.row("shares", [name], shares(*job, given.seconds))


if __name__ == "__main__":
    main()
