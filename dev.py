"""Run Canter from this folder, in a virtual environment that is set up on first use.

python dev.py canter ...        the command line
python dev.py test ...          the tests; further words go to pytest
python dev.py check             ruff and mypy
python dev.py docs              the manual, as a site in site/
python dev.py benchmark NAME    benchmarks/NAME.py, with every extra installed
"""

import hashlib
import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = str(ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
PINS = "constraints.txt"
TESTED = "-e", ".[atari,ray,plot,video,onnx,tune,minari]"  # the extras that the tests need


def install(purpose: str, *requirements: str, group: str = "") -> None:
    """Skipped while the project's requirements and place are what they were last time."""
    import tomllib  # not before the version check

    project = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    wanted = hashlib.sha256(f"{ROOT}{project}".encode() + (ROOT / PINS).read_bytes()).hexdigest()
    stamp = ENVIRONMENT / f"installed-{purpose}"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing into {ENVIRONMENT}; this takes a minute, once.", file=sys.stderr)
    if not any(ENVIRONMENT.glob("installed-*")):
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    packages = tomllib.loads(project)["dependency-groups"][group] if group else []
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-c", PINS]
    if subprocess.call([*pip, *requirements, *packages], cwd=ROOT, stdout=sys.stderr):
        sys.exit("The installation failed; pip's message is above.")
    stamp.write_text(wanted)


def run(*arguments: str, cwd: "Path | None" = None) -> int:
    with subprocess.Popen([PYTHON, *arguments], cwd=cwd) as process:
        # Ctrl-C reaches the child by itself, and the child needs time to save.
        signal.signal(signal.SIGINT, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def main() -> int:
    if sys.version_info < (3, 14):
        sys.exit("Canter needs Python 3.14 or later.")
    command, *rest = sys.argv[1:] or [""]
    if command == "canter":
        install("core", "-e", ".")
        return run("-m", "canter", *rest)
    if command == "test":
        install("tools", *TESTED, group="dev")
        workers = "-n", "auto", "--maxprocesses", "8", "--dist", "worksteal"
        return run("-m", "pytest", *workers, *rest, cwd=ROOT)
    if command == "check":
        install("tools", *TESTED, group="dev")
        checks = ["ruff", "check"], ["ruff", "format", "--check"], ["mypy"]
        return max(run("-m", *check, cwd=ROOT) for check in checks)
    if command == "docs":
        install("tools", *TESTED, group="dev")
        return run("-m", "mkdocs", "build", "--strict", cwd=ROOT)
    if command == "benchmark" and rest:
        install("all", "-e", ".[all]", group="benchmarks")
        # Box2D has no wheel. Its build, here and for the peers, uses the SWIG just installed.
        os.environ["PATH"] = f"{Path(PYTHON).parent}{os.pathsep}{os.environ['PATH']}"
        install("box2d", "--no-build-isolation", "box2d-py")
        return run(str(ROOT / "benchmarks" / f"{rest[0]}.py"), *rest[1:])
    print(__doc__, file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
