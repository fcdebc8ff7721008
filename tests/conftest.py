import atexit
import os
import shutil
import tempfile

import hypothesis
import pytest

from canter.nn import hardware
from canter.training.acting import compiled

# Most tests compile tiny programs and barely run them. Unoptimised, that takes a third of the time.
QUICK = {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 1}
FULL = {"xla_backend_optimization_level": 3}

if "PYTEST_XDIST_WORKER" not in os.environ:  # other processes inherit these
    os.environ["XLA_FLAGS"] = " ".join(f"--{name}={value}" for name, value in QUICK.items())
    os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, os.environ["XDG_CACHE_HOME"], ignore_errors=True)

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def exact_products():
    """For tests that call a layer outside a compiled program, where a GPU would round."""
    with hardware.full_precision(hardware.learning_device()):
        yield


@pytest.fixture
def full_compiler(monkeypatch):
    """For tests that train for long, and for running things exactly as users do."""
    usual = compiled.compiler_options
    monkeypatch.setattr(compiled, "compiler_options", lambda *given: usual(*given) | FULL)
