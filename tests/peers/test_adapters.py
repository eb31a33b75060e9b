"""The contract of the adapters in sim/job/python/adapters, and of the table of patches."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from test_run import LIGHTNING

SOURCE = Path(__file__).resolve().parents[2] / "sim/job/python"
ADAPTERS = {path.stem for path in SOURCE.glob("adapters/*.py")} - {"__init__", "adapter"}
# What the pinned environment lacks.
PACKAGES = (*LIGHTNING, "lightning==2.6.6")

# Does what a server and a rank do, then imports the frameworks, and prints what it has seen.
PROBE = """
import functools, importlib, inspect, json, sys, torch
from derail_rank import patches, server
from derail_rank.adapters import ADAPTERS, NAMES
from derail_rank.patch_table import TABLE

def is_ours(value):
    code = getattr(getattr(value, "func", value), "__code__", None)
    return "derail_rank" in getattr(code, "co_filename", "")

def place_of(target):
    module, _, path = target.partition(":")
    *owners, name = path.split(".")
    return functools.reduce(getattr, owners, importlib.import_module(module)), name

def changed_places():
    modules = [each for name, each in list(sys.modules.items()) if "derail_rank" not in name]
    values = [value for module in modules for value in getattr(module, "__dict__", {}).values()]
    classes = [value for value in values if issubclass(type(value), type)]
    for owner in modules + classes:
        for name, value in list(getattr(owner, "__dict__", {}).items()):
            if type(value) in (type(is_ours), functools.partial) and is_ours(value):
                yield owner, name, value

server.prepare(False)
patches.apply(TABLE["gradients check"])
report = {"names": NAMES, "adapters": {}}
loaded = {name.partition(".")[0] for name in sys.modules}
for name, adapter in zip(NAMES, ADAPTERS):
    own = [*adapter.patches, *adapter.patches_on_cpu]
    changed = [each.target for each in own if each.change and not each.is_optional]
    changed += adapter.steps_that_may_skip
    packages = {each.partition(":")[0].partition(".")[0] for each in changed} - {"torch"}
    plain = torch.nn.Parameter(torch.ones(2))
    report["adapters"][name] = {
        "imported too soon": sorted(packages & loaded),
        "not in the table": [each.target for each in own if each not in sum(TABLE.values(), [])],
        "not applied": [
            target
            for target, value in ((each, getattr(*place_of(each))) for each in changed)
            if inspect.isfunction(value) and not is_ours(value)
        ],
        "claims what is plain": adapter.shard_of(plain) or adapter.master_copies(),
    }
rows = [row for occasion, each in TABLE.items() for row in each if row.change]
rows = [row for row in rows if not row.is_optional or row.target.split(":")[0] in sys.modules]
declared = {id(getattr(*place_of(row.target), None)) for row in rows}
report["undeclared"] = [
    f"{owner} {name}"
    for owner, name, value in changed_places()
    if id(value) not in declared and not getattr(owner, "__module__", "").startswith("derail_rank")
    and owner is not sys.modules["__main__"]
]
print(json.dumps(report))
"""


def output_of(python, code, folder):
    shutil.copytree(SOURCE, folder / "derail_rank")
    done = subprocess.run(
        [python, "-c", code],
        cwd=folder,
        env={**os.environ, "TRITON_CACHE_DIR": str(folder)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


@pytest.fixture(scope="module")
def probe(tmp_path_factory, python_with):
    return json.loads(output_of(python_with(*PACKAGES), PROBE, tmp_path_factory.mktemp("adapters")))


def test_the_patches_for_a_real_gpu_have_their_targets(tmp_path):
    code = """from derail_rank import patches, patch_table
patches.apply(patch_table.TABLE["on a GPU"]); print(patches.missing)"""
    assert output_of(sys.executable, code, tmp_path) == "[]"


@pytest.mark.short
@pytest.mark.parametrize("name", sorted(ADAPTERS))
def test_an_adapter_keeps_the_contract(probe, name):
    assert name in probe["names"], "add it to NAMES in adapters/__init__.py"
    assert {fault: what for fault, what in probe["adapters"][name].items() if what} == {}


@pytest.mark.short
def test_every_patch_is_in_the_table(probe):
    assert probe["undeclared"] == []


def refusal(job, script, files, monkeypatch):
    for name, text in files.items():
        path = job.folder / "site-packages" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    monkeypatch.setenv("PYTHONPATH", str(job.folder / "site-packages"))
    job.write(script)
    text = job.text("--only", "resume", "--runs", 1, status=2)
    assert "a fault of derail's" in text and "no fault injected" not in text
    return text


@pytest.mark.short
def test_a_name_that_torch_lacks_is_told_before_its_check_runs(job, monkeypatch):
    import torch

    files = {"sitecustomize.py": "import torch; del torch.amp.GradScaler.step"}
    text = refusal(job, "train('out')", files, monkeypatch)
    assert f"torch {torch.__version__}, which has no torch.amp.GradScaler.step" in text


@pytest.mark.short
def test_a_module_that_a_framework_lacks_is_told_though_the_job_hides_errors(job, monkeypatch):
    script = "try: import deepspeed\nexcept: pass\ntrain('out')"
    text = refusal(job, script, {"deepspeed/__init__.py": "__version__ = '99.0'"}, monkeypatch)
    assert "deepspeed 99.0, which has no module deepspeed." in text


def test_a_module_that_a_framework_lacks_is_told_in_mid_run(job, monkeypatch):
    script = "train('out', then=lambda path: __import__('deep' + 'speed'))"
    text = refusal(job, script, {"deepspeed/__init__.py": "__version__ = '99.0'"}, monkeypatch)
    assert "deepspeed 99.0, which has no module deepspeed." in text


def test_an_argument_that_torch_lacks_is_told(job, monkeypatch):
    change = "torch.autograd.graph.saved_tensors_hooks.__init__ = lambda self, hook: None"
    text = refusal(
        job, "train('out')", {"sitecustomize.py": f"import torch; {change}"}, monkeypatch
    )
    assert "which has no argument pack_hook of" in text


def test_a_file_of_the_users_may_have_a_frameworks_name(job):
    (job.folder / "deepspeed.py").write_text("")
    job.write("import deepspeed; train('out')")
    job.text("--only", "resume", "--runs", 1, status=0)
