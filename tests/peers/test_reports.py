"""The HTML report in a real browser, the JUnit report in a real parser, and the scenario schema."""

import json
import re
import xml.etree.ElementTree as ET

import jsonschema
import pytest
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

pytestmark = pytest.mark.short

HOSTILE = "<img src=x onerror=alert(1)> & 'x'"


def texts(browser, selector):
    return [element.text for element in browser.find_elements(By.CSS_SELECTOR, selector)]


@pytest.fixture
def zoo_scenario(root, run_derail):
    def first_of(invariant):
        bugs = json.loads(run_derail("zoo", "--list", "--json").stdout)["bugs"]
        name = next(bug["name"] for bug in bugs if bug["invariant"] == invariant)
        return root / f"fixtures/scenarios/zoo/{name}.json"

    return first_of


def test_page_shows_lanes_faults_links_and_storage(browser, root, run_derail, tmp_path):
    scenario = root / "fixtures/scenarios/examples/fsync-fails-on-one-rank.json"
    run_derail("replay", scenario, "--html", tmp_path / "report.html")
    browser.get((tmp_path / "report.html").as_uri())

    assert texts(browser, "#events th")[1:4] == ["rank 0", "rank 1", "pruner"]
    assert "eio at fsync" in texts(browser, "#events .fault")[0]

    browser.find_element(By.CSS_SELECTOR, "#events .collective").click()
    linked = browser.find_elements(By.CSS_SELECTOR, "#events .linked .collective")
    assert len({cell.get_property("cellIndex") for cell in linked}) == 2
    at_start = texts(browser, "#storage tbody tr")

    browser.find_element(By.CSS_SELECTOR, "#events .fault").click()
    assert texts(browser, "#storage tbody tr") != at_start
    assert texts(browser, "#storage .unsynced")

    browser.find_element(By.ID, "timeline").send_keys(Keys.ARROW_DOWN)
    assert not browser.find_elements(By.CSS_SELECTOR, "#events .selected .fault")


def test_page_marks_a_lost_micro_batch_and_keeps_names_as_text(
    browser, run_derail, tmp_path, zoo_scenario
):
    scenario = tmp_path / f"{HOSTILE}.json"
    scenario.write_text(zoo_scenario("each-micro-batch-counts-once").read_text())
    page, junit = tmp_path / "report.html", tmp_path / "junit.xml"
    run_derail("replay", scenario, "--html", page, "--junit", junit, status=1)
    browser.get(page.as_uri())

    assert texts(browser, "#verdict") == ["FAILED"]
    assert "0, not 1" in texts(browser, "#updates .wrong")
    assert HOSTILE in texts(browser, "#name")[0]
    assert not browser.find_elements(By.TAG_NAME, "img")
    case = ET.parse(junit).find("testsuite/testcase")
    assert HOSTILE in case.get("name")
    assert case.find("failure") is not None


def test_a_command_with_no_verdict_is_an_error_in_each_report(browser, run_derail, tmp_path):
    page, junit = tmp_path / "report.html", tmp_path / "junit.xml"
    run_derail("replay", tmp_path / HOSTILE, "--html", page, "--junit", junit, status=2)
    browser.get(page.as_uri())

    assert texts(browser, "#verdict") == ["ERROR"]
    assert HOSTILE in texts(browser, "#story")[0]
    assert HOSTILE in ET.parse(junit).find("testsuite/testcase/error").get("message")


def test_schema_accepts_every_kept_scenario_and_refuses_a_misspelt_one(root):
    schema = json.loads((root / "docs/scenario.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    files = list((root / "fixtures/scenarios").rglob("*.json"))
    assert len(files) > 41
    for file in files:
        scenario = json.loads(file.read_text())
        assert [error.message for error in validator.iter_errors(scenario)] == [], file
        scenario["workload"]["wrold"] = 2
        assert not validator.is_valid(scenario), file


def workload_keys_in_schema(root, suite):
    schema = json.loads((root / "docs/scenario.schema.json").read_text())
    return set(schema["$defs"][suite]["properties"])


@pytest.mark.parametrize("suite", ["zero", "checkpoint", "train", "prune"])
def test_schema_has_each_key_that_a_suite_reads(suite, root, run_derail, tmp_path):
    file = tmp_path / "scenario.json"
    file.write_text(json.dumps({"derail_scenario": 2, "suite": suite, "workload": {"qqqqqq": 1}}))
    _, choices = run_derail("replay", file, status=2).stderr.strip().split("the choices are ")
    assert workload_keys_in_schema(root, suite) == set(choices.split(", "))


def test_schema_has_each_key_that_the_manual_gives_a_job(root):
    _, rest = (root / "docs/run.md").read_text().split("| Key of the workload |")
    first_cells = re.findall(r"^\| (.*?) \|", rest.partition("\n\n")[0], re.M)
    assert workload_keys_in_schema(root, "job") == set(re.findall("`(.*?)`", " ".join(first_cells)))
