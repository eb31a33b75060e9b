"""A job that puts its own copy of an installed package first on sys.path."""

import pytest
from small_jobs import results

FLAGS = ("--jobs", 1, "--only", "resume", "--runs", 2)


@pytest.fixture(autouse=True)
def packages(tmp_path, monkeypatch):
    files = {
        "site-packages/models.py": "COPY = 'installed'",
        "site-packages/recipes.py": "from models import COPY",
        "site-packages/roots.py": "import sys\ndef set_root(folder): sys.path.insert(0, folder)",
        "vendor/models.py": "COPY = 'own'",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))


@pytest.mark.short
def test_the_job_and_its_libraries_get_its_copy(job):
    job.write("""sys.path.insert(0, "vendor")
import recipes, models
assert models.COPY == recipes.COPY == "own"
train("out")""")
    assert results(job.search(*FLAGS, "--no-short-cuts", status=0))["resume"] == "held"


def test_a_package_that_is_imported_first_stays(job):
    job.write("""import models
sys.path.insert(0, "vendor")
import models
assert models.COPY == "installed"
train("out")""")
    assert results(job.search(*FLAGS, status=0))["resume"] == "held"


def test_a_change_that_the_source_does_not_show_is_refused(job):
    job.write("import roots; roots.set_root('vendor')\nimport models\ntrain('out')")
    text = job.text(*FLAGS, status=2)
    assert "vendor/models.py" in text and "PYTHONPATH" in text
