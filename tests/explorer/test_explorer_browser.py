"""The explorer as a user meets it: a real JupyterLab on loopback, and a real browser."""

import base64
import io
import json
import os
import re
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image

CHROMIUM = shutil.which("chromium")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed")]


@pytest.fixture
def printed_address(tmp_path):
    """Start in an empty folder, as from a wheel."""
    homes = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    environment = os.environ | {name: str(tmp_path / f".{name}") for name in homes} | {"OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "cbmlib.kit.cli.lab", "--no-browser", "--ip=127.0.0.1", "--port=18888"]
    log = tmp_path / "lab.log"
    with log.open("w") as file:
        server = subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=file, stderr=file)
    try:
        while not (address := re.search(r"(http://127\.0\.0\.1\S+token=\w+)\s", log.read_text())):
            assert server.poll() is None, log.read_text()
            time.sleep(0.2)
        yield address[1]
    finally:
        server.terminate()
        server.wait(60)


def watch(locator):
    """Return a function that gives each text that the element has shown from now on."""
    texts = locator.evaluate_handle(
        """element => {
            const texts = [];
            const note = () => texts.push(element.textContent);
            new MutationObserver(note).observe(element, { childList: true, subtree: true });
            return texts;
        }"""
    )
    return texts.json_value


def test_from_the_printed_address_to_a_phones_photograph(printed_address, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    pixels = np.random.default_rng(0).integers(0, 256, (4000, 3000, 3), np.uint8)
    Image.fromarray(pixels).save(phone := tmp_path / "phone.jpg", quality=92)
    Image.fromarray(pixels[:32, :32]).save(small := tmp_path / "small.png")
    with (huge := tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(70 * 10**6)
    assert phone.stat().st_size > 10.5 * 2**20

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page, requested = browser.new_page(viewport={"width": 1280, "height": 800}), []
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        page.on("request", lambda request: requested.append(request.url))
        page.goto(printed_address)
        page.get_by_text("| Idle").wait_for()
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.get_by_text("Run All Cells", exact=True).click()
        summary, message = page.locator(".cbm-summary-part"), page.locator(".widget-label.cbm-message")
        expect(summary).to_contain_text("Epoch 5 of 40: ratio 0.4, 6 of 16 patches hidden")
        picture = page.locator(".cbm-masked img")
        expect(page.locator(".cbm-controls").first).to_be_in_viewport(ratio=1)
        expect(picture).to_be_in_viewport(ratio=1)
        assert picture.bounding_box()["width"] > 300

        # To JupyterLab, x is "cut the cell" and the arrows are "go to another cell".
        schedule = page.get_by_label("Schedule", exact=True)
        schedule.focus()
        page.keyboard.type("exp")
        code = page.locator(".cbm-code-part")
        expect(code).to_contain_text("cbm.schedule=exp_released")
        page.keyboard.press("ArrowUp")
        expect(code).to_contain_text("cbm.schedule=log_released")
        expect(schedule).to_be_focused()

        sources = page.locator(".jp-Cell .cm-content").all_text_contents()
        clicked = [page.get_by_text(label, exact=True) for label in ("Open", "Go to", "Grid")]
        for element in (*clicked, page.get_by_label("Class", exact=True), picture, summary):
            element.click(force=True)
            page.keyboard.type("mxb")  # To Markdown, cut, and a new cell.
        expect(picture).to_be_visible()
        assert page.locator(".jp-Cell .cm-content").all_text_contents() == sources

        place = page.get_by_label("Open", exact=True)
        place.fill("later")
        place.press("Enter")
        expect(message).to_contain_text("later: no such folder")
        headings = watch(summary)
        page.get_by_role("button", name="Play", exact=True).click()
        expect(summary).to_contain_text(re.compile(r"Epoch ([89]|\d\d) of 40"))
        page.get_by_role("button", name="Pause", exact=True).click()
        assert re.findall(r"Epoch (\d+)", " ".join(headings()))[:3] == ["6", "7", "8"]
        expect(message).to_contain_text("later: no such folder")
        (tmp_path / "later").mkdir()
        shutil.copy(small, tmp_path / "later")
        place.press("Enter")
        expect(summary).to_contain_text("small.png")

        def upload(path):
            with page.expect_file_chooser() as chooser:
                page.locator(".widget-upload").click()
            chooser.value.set_files(path)

        progress = watch(page.locator(".widget-upload"))
        upload(phone)
        expect(page.locator(".cbm-steps")).to_contain_text("stretched from 3000 × 4000")
        assert len([text for text in progress() if "%" in text]) > 5
        page.get_by_label("Masking", exact=True).select_option(label="recommended (ours)")
        expect(page.locator(".cbm-code-part")).to_contain_text("recommended")
        upload(huge)
        expect(message).to_contain_text("huge.jpg: 70.0 MB is past the upload limit of 50 MB")

        page.set_viewport_size({"width": 390, "height": 800})
        expect(message).to_be_visible()
        for element in (message, page.locator(".cbm-explorer")):
            assert element.evaluate("e => e.scrollWidth <= e.clientWidth && e.scrollHeight <= e.clientHeight")
        upload(small)
        expect(summary).to_contain_text("small.png")
        expect(message).to_be_hidden()

        page.set_viewport_size({"width": 1280, "height": 800})
        place.click()
        with page.expect_response(
            lambda response: response.request.method == "PUT" and "contents" in response.url,
            timeout=20_000,  # Or JupyterLab's own saving, every two minutes, would pass for ours.
        ):
            page.keyboard.press("Control+s")
        saved = json.loads((tmp_path / "notebooks/explore_masks.ipynb").read_text())
        still = saved["cells"][1]["outputs"][0]["data"]
        assert set(still) == {"image/png", "text/plain"}
        assert Image.open(io.BytesIO(base64.b64decode(still["image/png"]))).size == (32, 32)  # small.png

        advice = page.get_by_text("have lost their kernel")
        expect(advice).to_be_hidden()
        page.get_by_role("menuitem", name="Kernel", exact=True).click()
        page.get_by_text("Restart Kernel…", exact=True).click()
        page.get_by_role("button", name=re.compile("Confirm Kernel Restart")).click()
        page.get_by_text("| Restarting").wait_for()
        expect(advice).to_be_visible()
        page.get_by_text("| Idle").wait_for()  # A server cannot be ended in the middle of a restart.
        browser.close()
    assert not [url for url in requested if not re.match(r"(blob:)?http://127\.0\.0\.1:|data:", url)]
