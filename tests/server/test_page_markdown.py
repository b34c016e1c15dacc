"""Markdown in the web page."""

import re

from tests.server.browser import button, expect, say

MARKDOWN = {
    "# A\r\ntext\nmore": "<h2>A</h2><p>text\nmore</p>",
    "**a *b* c** ~~d~~": "<p><strong>a <em>b</em> c</strong> <del>d</del></p>",
    "a_b_c, 2 * 3 * 4, \\*d\\*, _e_": "<p>a_b_c, 2 * 3 * 4, *d*, <em>e</em></p>",
    "`*a*` ``b`c`` `<br>`": "<p><code>*a*</code> <code>b`c</code> <code>&lt;br&gt;</code></p>",
    "- a\n  - b": "<ul><li><p>a</p><ul><li><p>b</p></li></ul></li></ul>",
    "* [x] a\n* b": "<ul><li><p>☑ a</p></li><li><p>b</p></li></ul>",
    "1. a\n   ```\n   - b\n   ```": "<ol><li><p>a</p><pre><code>- b</code></pre></li></ol>",
    "````\n```\n# a\n```\n````": "<pre><code>```\n# a\n```</code></pre>",
    "```\na\n    ```\nb\n```": "<pre><code>a\n    ```\nb</code></pre>",
    "  ```\n  a\n   b\n  ```": "<pre><code>a\n b</code></pre>",
    "```py\nif x: pass\n```": "<pre><code><span>if</span> x: <span>pass</span></code></pre>",
    "> a\n> - b\n\n---": "<blockquote><p>a</p><ul><li><p>b</p></li></ul></blockquote><hr>",
    "a|b\n-|-:\n1<br>2|x\\|y": (
        "<div><table><thead><tr><th>a</th><th>b</th></tr></thead>"
        "<tbody><tr><td>1<br>2</td><td>x|y</td></tr></tbody></table></div>"
    ),
    "&copy; &#65; &lt;b&gt; <b>": "<p>© A &lt;b&gt; &lt;b&gt;</p>",
    "[a](https://a.example/b_(c)), (https://a.example).": "<p><a>a</a>, (<a>https://a.example</a>).</p>",
    "见https://a.example/b。好": "<p>见<a>https://a.example/b</a>。好</p>",
    ">" * 60 + " deep": f"<p>{'&gt;' * 60} deep</p>",
}
DRAW = """async (texts) => {
  const { Prose } = await import("./page/markdown.js");
  const nodes = texts.map((text) => new Prose().show(text).node);
  const isPlain = (node) => node.querySelector(".plain");
  while (nodes.some(isPlain)) await new Promise(requestAnimationFrame);
  return nodes.map((node) => node.innerHTML);
}"""
FUZZ = """() => {
  const bits = ["*", "**", "_", "`", "```", "~~", "[", "](", ")", "!", "<b>", "|", "-", "- ", "1. ",
    "> ", "# ", "\\n", "\\n\\n", "  ", "\\t", "\\\\", "word", "https://a.example", "data:", "<br>"];
  let seed = 1;
  const pick = () => bits[(seed = (seed * 48271) % 2147483647) % bits.length];
  const texts = Array.from({ length: 400 }, () => Array.from({ length: 30 }, pick).join(""));
  return [...texts, ...bits.map((bit) => bit.repeat(1000) + "x" + bit.repeat(1000))];
}"""


async def test_markdown_is_drawn_as_on_github_and_any_text_is_safe(serve, browse, echo):
    page = await browse(await serve(echo))
    for drawn, html in zip(await page.evaluate(DRAW, [*MARKDOWN]), MARKDOWN.values(), strict=True):
        drawn = re.sub(r' \w+="[^"]*"', "", drawn)
        assert re.sub(r"</?figure>|<figcaption>.*?</figcaption>", "", drawn) == html
    drawn = "".join(await page.evaluate(DRAW, await page.evaluate(FUZZ)))
    tags = set(re.findall(r"<(\w+)", drawn))
    assert {"a", "li", "em", "code"} <= tags
    assert not {"b", "img"} & tags
    assert set(re.findall(r'href="(.{8})', drawn)) == {"https://"}


async def test_a_streamed_answer_is_drawn_as_the_whole_and_its_code_is_copied(
    serve, browse, typist
):
    page = await browse(
        await serve(typist.agent), permissions=["clipboard-read", "clipboard-write"]
    )
    await say(page, "Code")
    pieces = ["# A\r\n\r\nb\n\n1. c\n", "\n2. d\n\ne\n\nf|g\n", "-|-\n\n```py\nx = 1\n"]
    for piece, shown in zip(pieces, ["li", "li + li", ".number"], strict=True):
        await typist.type(piece)
        await page.locator(f".live {shown}").wait_for()
    await button(page, "Copy").hover()
    await page.mouse.down()
    await typist.type("\ty = 2")
    await expect(page.locator(".live .number")).to_have_count(2)
    await page.mouse.up()
    await expect(page.get_by_text("Copied")).to_be_visible()
    assert await page.evaluate("navigator.clipboard.readText()") == "x = 1\n\ty = 2"
    [whole] = await page.evaluate(DRAW, ["".join(pieces) + "\ty = 2"])
    assert await page.locator(".live .prose").inner_html() == whole
