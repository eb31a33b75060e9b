"""What the pages of `derail run` and `derail crash` draw, in a real browser."""

import sys

from selenium.webdriver.common.by import By

HOSTILE = "</script><img src=x onerror=alert(1)>"
SECRET = "hunter2-hunter2"
WRITTEN_SECRET = "swordfish"


def texts(browser, selector):
    found = browser.find_elements(By.CSS_SELECTOR, f"#overview {selector}")
    return [element.get_property("textContent") for element in found]


def open_page(browser, page):
    assert SECRET not in page.read_text() and WRITTEN_SECRET not in page.read_text()
    browser.get(page.as_uri())
    assert not browser.find_elements(By.CSS_SELECTOR, "img, [src], link")
    assert HOSTILE in texts(browser, "#facts dd")[0]


def test_the_page_of_a_run_draws_its_updates_saves_and_samples(browser, root, run_derail, tmp_path):
    example = (root / "python/derail/example/train.py").read_text()
    load = "state = torch.load(checkpoint)"
    (tmp_path / "train.py").write_text(
        example.replace(
            load, f"print({HOSTILE!r}); hub_token = {WRITTEN_SECRET!r}; {load}"
        ).replace('optimizer.load_state_dict(state["optimizer"])', "pass")
    )
    flags = ["--nproc", 2, "--only", "resume,preempt,data", "--html", "page.html"]
    command = [sys.executable, "train.py", HOSTILE, "--token", SECRET]
    run_derail("run", *flags, "--", *command, status=1, cwd=tmp_path)
    open_page(browser, tmp_path / "page.html")

    facts = dict(zip(texts(browser, "#facts dt"), texts(browser, "#facts dd"), strict=True))
    assert (facts["Strategy"], facts["Ranks"]) == ("DDP", "2 ranks")
    assert facts["Framework"].startswith("PyTorch 2.") and facts["derail"]
    assert "data held: 72 samples in 3 epochs." in texts(browser, "#tested li")
    assert "Power loss, which --model power adds." in texts(browser, "#not_tested li")

    differing = texts(browser, ".updates .row:has(.bad) > text:first-child")
    assert "optimizer state" in differing and "batch" not in differing
    assert any(
        "write checkpoint.pt" in row and "restart-fails" in row
        for row in texts(browser, ".saves .row:has(.bad)")
    )
    assert texts(browser, ".saves .row .good") and texts(browser, ".saves .row .unknown")
    samples = [int(text) for text in texts(browser, ".samples .row .cell")]
    assert sorted(samples[:24]) == sorted(samples[48:]) == list(range(24))

    assert any(HOSTILE in line and load in line for line in texts(browser, ".source mark"))
    assert any(HOSTILE in text and "Traceback" in text for text in texts(browser, ".output"))


def test_the_page_of_a_crash_draws_each_operation(browser, run_derail, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/state").write_text("1")
    (tmp_path / "load.py").write_text("import sys\nint(open(sys.argv[1] + '/state').read())\n")
    flags = ["--dir", "out", "--model", "kill", "--check", f"{sys.executable} load.py {{}}"]
    program = ["sh", "-c", 'echo "$0 $2"; printf 2 > out/state', HOSTILE, "--token", SECRET]
    run_derail("crash", *flags, "--html", "page.html", "--", *program, status=1, cwd=tmp_path)
    open_page(browser, tmp_path / "page.html")

    [failing] = texts(browser, ".saves .row:has(.bad)")
    assert "state" in failing and "ValueError" in failing
    assert len(texts(browser, ".saves .row .good")) == 2
    assert HOSTILE in texts(browser, ".saves .heading")[0]
    assert "int(open(" in texts(browser, ".source mark")[0]
    check, printed = texts(browser, ".output")
    assert "Traceback" in check and HOSTILE in printed
