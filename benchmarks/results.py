"""Measure every table of docs/results.md again, and write it there. It takes several hours.

    python benchmarks/results.py [--only TEXT ...]

--only picks rows, of any table, by parts of their names. Run it on an idle machine.
"""

import importlib.metadata
import platform
import subprocess
import sys

import page
from speed import HERE

from canter.cores import cores

SCRIPTS = "speed", "races", "shares", "width", "learning"


def main() -> int:
    given = page.parser(__doc__).parse_args()
    versions = [importlib.metadata.version(name) for name in ("jax", "gymnasium")]
    machine = [f"{platform.system()} {platform.machine()}", str(len(cores()))]
    page.Tables(records=True).row("machine", machine, [platform.python_version(), *versions])
    commands = [[sys.executable, HERE / f"{name}.py", "--record"] for name in SCRIPTS]
    return max(subprocess.call([*command, "--only", *given.only]) for command in commands)


if __name__ == "__main__":
    sys.exit(main())
