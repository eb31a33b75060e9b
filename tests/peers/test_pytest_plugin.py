"""The pytest plugin, on scenarios of the simulator, which are quick. tests/package has a job's."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

pytestmark = pytest.mark.short


class Project:
    def __init__(self, folder, root, derail):
        self.folder = folder
        self.passes = (
            root / "fixtures/scenarios/examples/fsync-fails-on-one-rank.json"
        ).read_text()
        self.fails = (root / "fixtures/scenarios/zoo/nan-hides-best.json").read_text()
        self.env = os.environ | {
            "PYTHONPATH": str(root / "python"),
            "DERAIL": str(derail),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        self.write({"pytest.ini": "[pytest]"})

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(text.encode())

    def test(self, *arguments, cwd="."):
        """Gives each test's outcome, and keeps its message."""
        junit = self.folder / "junit.xml"
        command = [sys.executable, "-m", "pytest", "-p", "_derail_pytest", f"--junitxml={junit}"]
        self.printed = subprocess.run(
            [*command, *arguments], cwd=self.folder / cwd, env=self.env, stdout=-1, text=True
        ).stdout
        outcomes, self.messages = {}, {}
        for case in ElementTree.parse(junit).iter("testcase"):
            name = case.get("classname") if case.get("name") == "replay" else case.get("name")
            outcomes[name] = case[0].tag if len(case) else "passed"
            self.messages[name] = case[0].text if len(case) else ""
        return outcomes


@pytest.fixture
def project(tmp_path, root, derail):
    return Project(tmp_path, root, derail)


def test_each_scenario_has_its_own_result(project):
    project.write(
        {
            "good.derail.json": project.passes,
            "windows.derail.json": "\ufeff" + project.passes.replace("\n", "\r\n"),
            "-a $b.derail.json": project.passes,
            "bad.derail.json": project.fails,
            "empty.derail.json": "",
            "torn.derail.json": '{\n"derail_scenario": 2,\n"suite": ?',
            "typo.derail.json": project.passes.replace('"eio"', '"eioo"'),
            "other.derail.json": "{}",
        }
    )
    outcomes = project.test("--strict-markers", "-m", "derail", "-W", "error")
    assert {name.removesuffix(".derail.json"): each for name, each in outcomes.items()} == {
        **dict.fromkeys(["good", "windows", "-a $b"], "passed"),
        "bad": "failure",
        **dict.fromkeys(["empty", "torn", "typo", "other"], "error"),
    }
    assert "FAILED best-is-kept" in project.messages["bad.derail.json"]
    assert "model.ckpt-120" in project.messages["bad.derail.json"]
    assert "torn.derail.json:3:" in project.messages["torn.derail.json"]
    assert "typo.derail.json: faults[0].effect" in project.messages["typo.derail.json"]
    assert "no scenario file" in project.messages["other.derail.json"]


def test_a_run_that_does_not_use_it_imports_nothing_and_opens_no_json(project):
    project.write(
        {
            "derail-out/found.json": project.fails,
            "config.json": "{",
            "conftest.py": "import sys\nopened = []\n"
            "sys.addaudithook(lambda event, args: event == 'open' and opened.append(str(args[0])))",
            "test_other.py": "import conftest, sys\ndef test_other():\n"
            "    assert 'derail' not in sys.modules\n"
            "    assert not [name for name in conftest.opened if name.endswith('.json')]",
        }
    )
    assert project.test() == {"test_other": "passed"}


def test_other_names_are_collected_only_when_asked_for(project):
    project.write({"kept/a.json": project.passes, "b.json": project.fails, "c.json": "{}"})
    assert project.test("-o", "derail_files=kept/*.json") == {"kept.a.json": "passed"}
    assert project.test("b.json") == {"b.json": "failure"}
    assert project.test("c.json") == {}


def test_a_scenario_starts_in_the_rootdir_and_without_the_network(project):
    fake = project.folder / "fake"
    project.write(
        {"deep/a.derail.json": "", "fake": '#!/bin/sh\necho "{\\"error\\": \\"$PWD $*\\"}"'}
    )
    fake.chmod(0o755)
    project.env["DERAIL"] = str(fake)
    project.test(cwd="deep")
    assert f"{project.folder} replay --json -- " in project.printed
    project.test("-o", "derail_cwd=deep", "--derail-allow-network")
    assert f"{project.folder}/deep replay --json --allow-network -- " in project.printed
    project.test("--setup-plan")
    assert "a.derail.json::replay" in project.printed and "--json" not in project.printed


def test_a_fault_that_no_longer_strikes_is_a_warning(project):
    scenario = json.loads(project.passes) | {"found": "best-is-kept"}
    scenario["faults"][0]["nth"] = 99
    project.write({"old.derail.json": json.dumps(scenario)})
    assert project.test() == {"old.derail.json": "passed"}
    assert "may no longer test anything" in project.printed and "never struck" in project.printed


ASSERTS = """import derail, pytest
@pytest.fixture(scope="module")
def report(): return derail.replay("bad.json")
def test_expected(report): assert not report
def test_unrelated(): assert 1 == 2
def test_itself(report): assert report
def test_ok(report): assert report.ok
def test_all(report): assert all([report])
def test_message(report): assert report, str(report)
def test_call(): assert derail.replay("bad.json").invariant is None
"""


@pytest.mark.parametrize("asserts", ["rewrite", "plain"])
def test_a_failed_assertion_has_the_whole_story_once(asserts, project, run_derail):
    project.write({"bad.json": project.fails, "test_it.py": ASSERTS})
    replayed = run_derail("replay", "--json", project.folder / "bad.json", status=1)
    story = json.loads(replayed.stdout)["scenarios"][0]["story"]
    assert project.test(f"--assert={asserts}")["test_expected"] == "passed"
    assert story[0] not in project.messages["test_unrelated"]
    for name in ["test_itself", "test_ok", "test_all", "test_message", "test_call"]:
        assert [project.messages[name].count(line) for line in story] == [1] * len(story), name
