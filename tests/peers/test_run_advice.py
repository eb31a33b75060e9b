"""Each twin's advice names a fix, and with that fix the job is green."""

import json
import sys

import pytest
from test_run import LIGHTNING, fixes, short_if_among, twins

# Jobs that have passed, with their options. Many twins come to the same one.
green = set()


def options_of(name):
    twin = twins.ALL[name]
    if name in twins.GRADIENTS:
        return ["--only", "gradients", *twin.flags]
    if name in twins.PRODUCTS:
        return twin.flags
    if name in twins.CLUSTER:
        return ["--runs", 4, *twin.flags]
    is_rare = twin.cause in ("job-fails", "result-differs", "error-ignored")
    return ["--runs", 22 if name in twins.STOCK else 40 if is_rare else 8, *twin.flags]


@pytest.mark.short
def test_each_twin_has_a_fix():
    assert fixes.FIXES.keys() == twins.ALL.keys()


SHORT = [
    "forgets-its-best",
    "exports-no-biases",
    "streams-all-to-each-worker",
    "stays-in-eval-mode",
    "reads-before-nfs-shows-it",
]


@pytest.mark.parametrize("name", short_if_among(twins.ALL, *SHORT))
def test_the_advice_mends_the_twin(run_derail, python_with, one_hash_seed, tmp_path, name):
    twin, fix = twins.ALL[name], fixes.FIXES[name]
    python = python_with(*LIGHTNING) if "lightning" in name else sys.executable
    command = [python, "train.py", "--out", "{}", *twin.arguments]
    words = ["run", "--json", "--nproc", twin.ranks, *options_of(name), "--", *command]

    twins.write_twin(twin, tmp_path)
    found = json.loads(run_derail(*words, status=1, cwd=tmp_path).stdout)["violations"]
    stories = [
        " ".join(each["explanation"].split()) for each in found if each["cause"] == twin.cause
    ]
    assert any(fix.advice in story.partition("Advice:")[2] for story in stories), found
    if name in twins.PRODUCTS | twins.CLUSTER:
        # A job that counts on from its checkpoint, but has lost the weights, also ends too soon.
        follows = {"resume-length-differs"} if twin.cause == "progress-lost" else set()
        assert {each["cause"] for each in found} - follows == {twin.cause}
        run_derail("replay", found[0]["file"], status=1, cwd=tmp_path)

    if fix.edits is None:
        script = twins.write_twin(twin._replace(edits={}), tmp_path)
    else:
        script = twins.write_twin(twin, tmp_path, fix.edits)
    if (key := (script.read_text(), *words)) not in green:
        run_derail(*words, status=0, cwd=tmp_path)
        green.add(key)
