"""Every request of the daily tools, held against what each service publishes."""

import json
import re

import graphql
import jsonschema_rs
import pytest

from tests.services.daily import DAILY, use
from tests.support.npm import node_file
from tests.support.services import reply


async def requests_of(service, apis):
    for name, arguments, _ in DAILY:
        if name.startswith(service):
            assert (await use(name, arguments)).outcome == "completed"
    if service == "github":  # again, by the way that a fine-grained token must take
        apis[service].next.append(reply({"message": "Resource not accessible by token"}, 403))
        ended = await use("github_failed_checks", {"repo": "acme/shop", "ref": "abc"})
        assert ended.outcome == "completed"
    assert apis[service].seen
    return apis[service].seen


def fits(template, path):
    return re.fullmatch(re.sub(r"{[\w-]+}", "[^/]+", template), path)


def types_in(path):
    text = re.sub(r"/\*\*.*?\*/", "", path.read_text(), flags=re.S)
    return dict(re.findall(r"^(?:export )?type (\w+) = [\w &]*{$(.*?)^};", text, re.S | re.M))


@pytest.mark.parametrize(
    ("service", "file"),
    [
        ("github", "@octokit/openapi/generated/api.github.com.json"),
        ("notion", "@notionhq/notion-mcp-server/scripts/notion-openapi.json"),
    ],
)
async def test_requests_fit_the_openapi_description(apis, service, file):
    spec = json.loads(node_file(file).read_bytes())
    shared = spec["components"]
    for request in await requests_of(service, apis):
        template = min(
            (t for t in spec["paths"] if fits(t, request.path)), key=lambda t: t.count("{")
        )
        operation = spec["paths"][template][request.method.lower()]
        parameters = [
            shared["parameters"][p["$ref"].rpartition("/")[2]] if "$ref" in p else p
            for p in operation["parameters"]
        ]
        query = {p["name"]: p.get("required") for p in parameters if p["in"] == "query"}
        assert {name for name in query if query[name]} <= set(request.query) <= set(query)
        if request.body:
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            assert set(request.body) <= set(schema["properties"])
            # Notion's description has a new page's blocks as strings.
            body = request.body | ({"children": []} if request.path == "/v1/pages" else {})
            refers = {"components": shared} if "$ref" in json.dumps(schema) else {}
            jsonschema_rs.validate(schema | refers, body)


async def test_sentry_requests_fit_its_client(apis):
    types = types_in(node_file("@sentry/api/dist/types.gen.d.ts"))
    for request in await requests_of("sentry", apis):
        verb = {"GET": ("List", "Retrieve", "Resolve"), "PUT": ("Update",)}[request.method]
        (text,) = [
            text
            for name, text in types.items()
            if name.startswith(verb) and (url := re.search(r"url: '(.*)'", text))
            if fits(url[1], request.path)
        ]
        assert {*request.query, *request.body} <= set(re.findall(r"(\w+)\??:", text))


async def test_slack_requests_fit_its_client(apis):
    client = node_file("@slack/web-api/dist")

    def fields(name, declared):
        """Those of a type and of the types that it is made of."""
        text = declared.pop(name, "")
        parts = re.findall(r"\b[A-Z]\w+", re.sub(r"(?m)^\s+\w+\??:.*", "", text))
        return set(re.findall(r"(\w+)\??:", text)).union(*(fields(p, declared) for p in parts))

    for request in await requests_of("slack", apis):
        method = request.path.removeprefix("/api/")
        assert f"'{method}'" in (client / "methods.js").read_text()
        files = (client / f"types/request/{name}.d.ts" for name in ("common", method.split(".")[0]))
        text = re.sub(r"(?s)/\*\*.*?\*/", "", "".join(file.read_text() for file in files))
        pieces = re.split(r"(?m)^(?:export )?(?:interface|type) (\w+)", text)
        name = "".join(word[0].upper() + word[1:] for word in method.split(".")) + "Arguments"
        known = fields(name, dict(zip(pieces[1::2], pieces[2::2], strict=True)))
        assert set(request.body) <= known
        assert ("text" in known) == (method == "chat.postMessage")


def linear_schema():
    """The part of the schema that concerns issues, rebuilt from the SDK's generated types."""
    types = types_in(next(node_file("@linear/sdk/dist").glob("index-*.d.mts")))
    wanted = (
        r"Query|Mutation|PageInfo|IssueSearch(Payload|Result)|(Issue|Comment)(Create|Update)Input"
        r"|(Issue|Team|User|Comment|WorkflowState|IssueLabel)(Connection|Payload)?"
        r"|ExternalUser|ActorBot"
    )
    names = {name for name in types if re.fullmatch(wanted, name)}

    def fields(name):
        for field, optional, kind in re.findall(r"(\w+)(\??): (.*);", types.get(name, "")):
            inner = re.search(r"(\w+)\W*$", kind)[1]
            if field != "__typename" and inner in {
                *names,
                "String",
                "Int",
                "Float",
                "Boolean",
                "ID",
                "DateTime",
            }:
                arguments = " ".join(fields(f"{name}{field[0].upper()}{field[1:]}Args"))
                kind = (f"[{inner}!]" if "Array<" in kind else inner) + ("" if optional else "!")
                yield f"{field}({arguments}): {kind}" if arguments else f"{field}: {kind}"

    parts = [
        f"{'input' if 'Input' in n else 'type'} {n} {{ {' '.join(fields(n))} }}" for n in names
    ]
    return graphql.build_schema("\n".join(["scalar DateTime", *parts]), assume_valid=True)


async def test_linear_requests_fit_its_schema(apis):
    schema = linear_schema()
    for request in await requests_of("linear", apis):
        document = graphql.parse(request.body["query"])
        assert graphql.validate(schema, document) == []
        declared = document.definitions[0].variable_definitions
        values = graphql.get_variable_values(schema, declared, request.body["variables"])
        assert not isinstance(values, list), values
    assert graphql.validate(schema, graphql.parse('{ issue(id: "1") { titel } }'))
