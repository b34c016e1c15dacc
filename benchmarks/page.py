"""What a keystroke costs the browser in a long chat.

    python benchmarks/page.py

It needs the extra "serve", Playwright, and `chromium` on the PATH.
"""

import asyncio
import shutil

from playwright.async_api import async_playwright

from gofer import Agent, Runner
from gofer.server import create_app
from gofer.server._listen import bind, listening
from gofer.testing import ScriptedModel

ANSWER = "A **short** answer.\n\n- one\n- two\n\n```python\nprint(sum(range(10)))\n```"
TYPED = "The quick brown fox jumps over the lazy dog. " * 3
FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


async def keystroke_ms(browser, url, runner, turns):
    session = await runner.session(agent="writer")
    for turn in range(turns):
        await session.run(f"Question {turn}")
    page = await browser.new_page()
    await page.goto(f"{url}/#token=t")
    await page.get_by_role("heading", name="New chat").wait_for()
    await page.goto(f"{url}/#/s/{session.id}")
    await page.locator(".prose figure").nth(turns - 1).wait_for(state="attached")
    devtools = await page.context.new_cdp_session(page)
    await devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

    async def busy():
        metrics = (await devtools.send("Performance.getMetrics"))["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    await page.keyboard.type("Warm up. ", delay=100)
    before = await busy()
    await page.keyboard.type(TYPED, delay=20)
    used = await busy() - before
    await page.close()
    return 1000 * used / len(TYPED)


async def main():
    writer = Agent(ScriptedModel(ANSWER, repeat=True), name="writer", compactor=False)
    async with Runner([writer]) as runner, async_playwright() as tools:
        browser = await tools.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        with bind("127.0.0.1", 0) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            async with listening(create_app(runner, token="t"), listener):
                short, long = [await keystroke_ms(browser, url, runner, n) for n in (5, 500)]
                print(
                    f"keystroke: {short:.1f} ms at 5 turns, {long:.1f} at 500: {long / short:.2f}x"
                )
        await browser.close()


if __name__ == "__main__":
    asyncio.run(main())
