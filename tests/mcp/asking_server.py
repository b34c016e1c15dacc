"""An MCP server of the revision 2025-11-25 whose tool asks a question. It notes what happens."""

import json
import sys

FORM = {
    "type": "object",
    "properties": {"seats": {"type": "integer"}, "row": {"type": "string", "default": "A"}},
    "required": ["seats", "row"],
}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def note(text):
    with open("notes", "a") as file:
        print(text, file=file)


held = []
for line in sys.stdin:
    message = json.loads(line)
    method, id = message.get("method"), message.get("id")
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "a", "version": "1"}}
        send(id=id, result={"protocolVersion": "2025-11-25", **about})
    elif method == "tools/list":
        tool = {"inputSchema": {"type": "object"}}
        look = {"name": "look", "annotations": {"readOnlyHint": True}}
        send(id=id, result={"tools": [tool | {"name": "book"}, tool | look]})
    elif method == "tools/call":
        note("began")
        arguments = message["params"]["arguments"]
        held.append((id, arguments.get("who", "")))
        if len(held) >= arguments.get("together", 1):
            for call, who in held:
                question = {"message": f"Seats{who}?", "requestedSchema": FORM}
                send(id=f"q{call}", method="elicitation/create", params=question)
            held = []
    elif method is None:
        note(message["result"]["action"])
        text = json.dumps(message["result"].get("content"), sort_keys=True)
        send(id=int(id[1:]), result={"content": [{"type": "text", "text": text}]})
    elif id is not None:
        send(id=id, error={"code": -32601, "message": "Method not found"})
