"""What the tests of the web page share. The fixture `browse` is in conftest.py."""

from tests.support import needs

needs.module("playwright")
from playwright.async_api import expect  # noqa: E402

expect.set_options(timeout=20_000)
DOUBLE_CLICK_MS = 700  # the page takes two clicks within this time for one


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def say(page, text):
    await page.get_by_label("Message").fill(text)
    await page.keyboard.press("Enter")


async def poll(page):
    """Makes the page look for news now, as it does every few seconds."""
    await page.evaluate("dispatchEvent(new Event('storage'))")


async def double_click(page, target, pause_ms):
    """Two clicks at one place of the screen, whatever has moved there meanwhile."""
    await expect(target).to_be_enabled()
    await target.scroll_into_view_if_needed()
    box = await target.bounding_box()
    place = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    await page.mouse.click(*place)
    await page.wait_for_timeout(pause_ms)
    await page.mouse.click(*place)
