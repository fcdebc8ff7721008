import atexit
import os
import shutil
import tempfile

import hypothesis
import jax
import pytest

from canter.training import compiled

if "PYTEST_XDIST_WORKER" not in os.environ:  # the other processes share this cache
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
def quick_compiler(monkeypatch):
    """For tests that compile many tiny programs and barely run them: a third of the time."""
    quick = {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 1}
    if jax.__version_info__ < (0, 12):
        quick["xla_cpu_use_fusion_emitters"] = False
    usual = compiled.compiler_options
    monkeypatch.setattr(compiled, "compiler_options", lambda work: usual(work) | quick)
