"""examples/react-chat, built as its package.json says and driven in Chromium."""

import os
import runpy
import shutil
import subprocess

import pytest

from gofer import Runner
from gofer.testing import ScriptedModel, call
from tests.server.conftest import FLAGS
from tests.server.front_ends import node_modules
from tests.support import needs

needs.module("playwright")


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example") / "react-chat"
    ignored = shutil.ignore_patterns("node_modules")
    shutil.copytree(needs.ROOT / "examples/react-chat", folder, ignore=ignored)
    os.symlink(node_modules(), folder / "node_modules")
    subprocess.run([needs.program("npm"), "run", "--silent", "build"], cwd=folder, check=True)
    return runpy.run_path(str(folder / "server.py"))


@pytest.fixture
async def open_chat(example, stack, listen):
    from playwright.async_api import async_playwright

    playwright = await stack.enter_async_context(async_playwright())
    browser = await playwright.chromium.launch(
        executable_path=needs.program("chromium"), args=FLAGS
    )
    problems = []

    async def open_chat(model):
        runner = Runner([example["shop"].replace(model=model)], grace=0)
        site = example["site"](runner)
        api = await listen(site, site.routes[0].app)
        page = await browser.new_page(timezone_id="Europe/Oslo")
        page.on("pageerror", problems.append)
        await page.goto(api.url)
        return page

    yield open_chat
    await browser.close()
    assert problems == []


async def say(page, text):
    await page.get_by_label("Message").fill(text)
    await page.get_by_role("button", name="Send").click()


async def test_a_file_a_browser_tool_and_an_approval_across_a_reload(open_chat):
    model = ScriptedModel(call("time_zone"), call("refund", order=7), "<b>Done.</b>")
    page = await open_chat(model)
    receipt = {"name": "receipt.txt", "mimeType": "text/plain", "buffer": b"Order 7, 12 euros"}
    await page.get_by_label("Files").set_input_files(receipt)
    await say(page, "Refund this.")
    await page.get_by_role("button", name="Approve").wait_for()
    await page.reload()
    await page.get_by_role("button", name="Approve").click()
    await page.get_by_text("<b>Done.</b>").wait_for()
    asked, _, zone, _, refunded = [message.text for message in model.requests[-1].messages]
    assert "12 euros" in asked
    assert (zone, refunded) == ("Europe/Oslo", "Order 7 is refunded.")
    assert await page.locator(".tool").count() == 2


async def test_a_reload_in_mid_answer_goes_on_and_stop_cancels(open_chat, typist):
    page = await open_chat(typist)
    await say(page, "Count.")
    await typist.type("One, ")
    await page.get_by_text("One,").wait_for()
    await page.reload()
    await page.get_by_text("One,").wait_for()
    await typist.type("two")
    await page.get_by_text("One, two").wait_for()
    await page.get_by_role("button", name="Stop").click()
    await page.get_by_role("button", name="Stop").wait_for(state="detached")
    await page.reload()
    await page.get_by_text("One, two").wait_for()
    assert await page.locator("article").all_text_contents() == ["Count.", "One, two"]
