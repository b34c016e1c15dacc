"""The less usual forms in which the services answer."""

import pytest

from gofer.errors import UsageError
from gofer.services import ServiceError
from gofer.services.github import GitHub
from gofer.services.linear import Linear
from gofer.services.notion import Notion
from gofer.services.sentry import Sentry
from gofer.services.slack import Slack
from tests.support.services import DATABASE, PAGE, SHA, TICKET, reply


def not_allowed():
    return reply({"message": "Resource not accessible by personal access token"}, 403)


async def test_a_fine_grained_token_finds_failed_jobs_and_says_what_it_cannot_see(apis):
    apis["github"].next.append(not_allowed())
    found = await GitHub().failed_checks("acme/shop", "abc")
    assert [check["name"] for check in found["failed"]] == ["tests", "Deploy", "lint"]
    assert found["failed"][0]["log"] == "##[error]boom"
    assert "classic token" in found["not_shown"][0]


async def test_statuses_that_the_token_may_not_read_are_named(apis):
    apis["github"].next += [not_allowed(), reply({"workflow_runs": []}), not_allowed()]
    assert "commit statuses" in (await GitHub().failed_checks("acme/shop", SHA))["not_shown"][1]


async def test_another_refusal_of_checks_stays_an_error(apis):
    apis["github"].next.append(reply({"message": "Resource protected by SAML enforcement"}, 403))
    with pytest.raises(ServiceError, match="SAML"):
        await GitHub().failed_checks("acme/shop", "abc")


async def test_slack_alerts_made_of_blocks_are_read_and_found(apis):
    block = {"type": "section", "text": {"type": "mrkdwn", "text": "Queue is stuck"}}
    alert = {"ts": "1.0", "text": "", "blocks": [block], "bot_profile": {"name": "Monitor"}}
    apis["slack"].next += [
        reply({"ok": True, "messages": [alert]}),
        reply({"ok": True, "messages": {"total": 1, "matches": [alert]}}),
    ]
    shown = [{"ts": "1.0", "text": "Queue is stuck", "app": "Monitor"}]
    assert await Slack().read_thread("C0000002", "1.0") == shown
    assert (await Slack().search("queue"))["matches"] == shown


async def test_a_notion_row_is_added_by_its_tables_address(apis):
    with_an_open_row = f"https://notion.so/{DATABASE}?v=1&p={'e' * 32}"
    await Notion().create_page(with_an_open_row, "T", parent_kind="data_source")
    assert apis["notion"].seen[-1].body["parent"] == {"data_source_id": PAGE}


async def test_a_notion_database_with_several_tables_lists_them(apis):
    sources = [{"id": "1", "name": "Open"}, {"id": "2", "name": "Closed"}]
    missing = reply({"code": "object_not_found"}, 404)
    apis["notion"].next += [missing, reply({"data_sources": sources})]
    with pytest.raises(UsageError, match=r"Open \(1\), Closed \(2\)"):
        await Notion().query(DATABASE)
    with pytest.raises(ServiceError, match="not shared"):
        await Notion().query("e" * 32)


async def test_linear_names_who_wrote_through_an_integration(apis):
    authors = [
        {"user": {"name": "Ann"}},
        {"user": None, "externalUser": {"name": "Bo"}, "botActor": {"type": "slack"}},
        {"user": None, "botActor": {"name": "GitHub", "userDisplayName": "cy"}},
        {"user": None, "botActor": {"name": "Zapier"}},
    ]
    nodes = [{"body": "Hi", "createdAt": str(n), **author} for n, author in enumerate(authors)]
    apis["linear"].next.append(reply({"data": {"issue": TICKET | {"comments": {"nodes": nodes}}}}))
    comments = (await Linear().read_issue("ENG-9"))["comments"]
    found = [(comment["author"], comment.get("via")) for comment in comments]
    assert found == [("Ann", None), ("Bo", "slack"), ("cy", "GitHub"), ("Zapier", None)]


ERROR = {"type": "OSError", "value": "full", "stacktrace": {"frames": [{"filename": "disk.py"}]}}


@pytest.mark.parametrize("data", [{"value": ERROR}, {"values": [None, ERROR]}])
async def test_sentry_shows_an_exception_in_either_form(apis, data):
    event = {"entries": [{"type": "exception", "data": data}]}
    apis["sentry"].next += [reply({"title": "T"}), reply(event)]
    text = await Sentry().read_issue("5", "acme")
    assert "disk.py" in text and text.endswith("OSError: full")


async def test_a_slack_alert_keeps_its_footer(apis):
    alert = {"ts": "1.0", "attachments": [{"fallback": "Disk full", "footer": "prod-eu"}]}
    apis["slack"].next.append(reply({"ok": True, "messages": [alert]}))
    assert (await Slack().read_thread("C0000002", "1.0"))[0]["text"] == "Disk full\nprod-eu"
