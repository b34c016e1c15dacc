"""One use of every tool, with words that its result must hold."""

from gofer import Agent, Session
from gofer.events import ToolEnded
from gofer.testing import ScriptedModel, call
from tests.support.services import DATABASE, PAGE

PULL = {"repo": "acme/shop", "number": 7}
LINE = {"path": "x", "line": 1, "body": "Hm"}
DAILY = [
    ("github_search_issues", {"query": "cart"}, '"author":"ann"'),
    ("github_read_issue", PULL, "Me too"),
    ("github_read_pull", PULL, "line_comments"),
    ("github_read_diff", PULL, "diff --git"),
    ("github_failed_checks", {"repo": "acme/shop", "ref": "abc"}, '"log":"##[error]boom"'),
    ("github_create_issue", {"repo": "acme/shop", "title": "T", "labels": ["a"]}, '"number":7'),
    ("github_comment", PULL | {"body": "Hi"}, "url"),
    ("github_review", PULL | {"body": "Hi", "comments": [LINE]}, "url"),
    ("slack_list_channels", {}, "ops"),
    ("slack_read_history", {"channel": "#Ops", "before": "4.0"}, '[{"ts":"1.0"'),
    ("slack_read_thread", {"channel": "C0000002", "ts": "1.0"}, "m1"),
    ("slack_search", {"query": "deploy"}, "deployed"),
    ("slack_post", {"channel": "#ops", "text": "Hi", "thread_ts": "1.0"}, "9.1"),
    ("notion_search", {"query": "plan"}, '"title":"Plan"'),
    ("notion_read_page", {"page": f"https://notion.so/Cafe-{PAGE}?pvs=4"}, "Done\n\nShip it"),
    ("notion_query", {"data_source": PAGE}, '"Status":"Done"'),
    ("notion_query", {"data_source": f"https://notion.so/{DATABASE}?v={PAGE}"}, '"Status":"Done"'),
    ("notion_create_page", {"parent": PAGE, "title": "T", "markdown": "# A"}, PAGE),
    ("notion_append", {"page": PAGE, "markdown": "- a\n\nb"}, "Added 2"),
    ("linear_search_issues", {"text": "cart"}, "ENG-9"),
    ("linear_read_issue", {"issue": "ENG-9"}, "Seen"),
    ("linear_create_issue", {"team": "eng", "title": "T", "assignee": "ann"}, "linear.app"),
    ("linear_update_issue", {"issue": "ENG-9", "state": "done", "priority": 1}, "ENG-9"),
    ("linear_comment", {"issue": "ENG-9", "body": "Hi"}, "c1"),
    ("sentry_list_issues", {}, "SHOP-1A"),
    ("sentry_read_issue", {"issue": "shop-1a"}, "cart.py:4 in total\n    item['price']"),
    ("sentry_resolve_issue", {"issue": "https://acme.sentry.io/issues/5/"}, '"resolved"'),
    ("honeybadger_list_projects", {}, "shop"),
    ("honeybadger_list_faults", {"project": 1}, "Oops"),
    ("honeybadger_read_notices", {"project": 1, "fault": 2}, '{"backtrace":["a.rb:3 in go"]}'),
    ("honeybadger_resolve_fault", {"project": 1, "fault": 2}, "resolved"),
]


async def use(name, arguments, approval="full_access", **options):
    model = ScriptedModel(call(name, **arguments), "Done")
    session = Session(Agent(model=model, tools=[name.split("_")[0]], approval=approval), **options)
    await session.run("Go")
    return next(event for event in await session.events() if isinstance(event, ToolEnded))
