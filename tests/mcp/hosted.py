"""A hosted MCP server of the revision 2025-11-25, which tests can make misbehave.

With `protected`, it is its own OAuth server too, and refuses what a real one would.
"""

import asyncio
import base64
import hashlib
import json
import secrets
from urllib.parse import urlencode

from aiohttp import web


def spec(name, **more):
    return {"name": name, "inputSchema": {"type": "object"}, **more}


class Hosted:
    def __init__(self):
        self.tools = [spec("whoami")]
        self.result = None  # of every call, in place of the caller's name
        self.tools_after_a_call = None
        self.list_changed = self.protected = self.down = False
        self.progress_steps = 0
        self.calls, self.sessions = [], {}
        self.person = "owner"  # who sits at the browser
        self.tokens, self.refresh_tokens, self.codes, self.clients = {}, {}, {}, {}

    async def __aenter__(self):
        app = web.Application()
        app.router.add_post("/mcp", self.mcp)
        app.router.add_get("/.well-known/oauth-protected-resource/mcp", self.resource)
        app.router.add_get("/.well-known/oauth-authorization-server", self.metadata)
        app.router.add_get("/authorize", self.authorize)
        for handler in (self.register, self.token, self.revoke):
            app.router.add_post(f"/{handler.__name__}", handler)
        self.runner = web.AppRunner(app, shutdown_timeout=0.1)
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", 0).start()
        self.origin = f"http://127.0.0.1:{self.runner.addresses[0][1]}"
        self.url, self.issuer = f"{self.origin}/mcp", self.origin
        self.pkce_methods = ["S256"]
        self.token_url = f"{self.origin}/token"
        return self

    async def __aexit__(self, *_):
        await self.runner.cleanup()

    async def mcp(self, request):
        person = self.tokens.get(request.headers.get("authorization", "").removeprefix("Bearer "))
        if self.down:
            return web.Response(status=503)
        if self.protected and not person:
            return web.Response(status=401, headers={"www-authenticate": "Bearer"})
        message, session = await request.json(), request.headers.get("mcp-session-id")
        answer = {"jsonrpc": "2.0", "id": message.get("id")}
        if message["method"] == "initialize":
            self.sessions[session := secrets.token_hex()] = person
            answer["result"] = {
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {"listChanged": self.list_changed}},
                "serverInfo": {"name": "hosted", "version": "1"},
                "instructions": "Amounts are in cents.",
            }
            return web.json_response(answer, headers={"mcp-session-id": session})
        if self.sessions.get(session, "nobody") != person:
            return web.Response(status=404 if session else 400)
        if "id" not in message:
            return web.Response(status=202)
        if message["method"] == "tools/list":
            return web.json_response(answer | {"result": {"tools": self.tools}})
        result = self.result or {"content": [{"type": "text", "text": f"You are {person}."}]}
        return await self.call(request, message["params"], answer | {"result": result})

    async def call(self, request, params, answer):
        self.calls.append(params["name"])
        stream = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await stream.prepare(request)

        async def send(**message):
            await stream.write(f"data: {json.dumps({'jsonrpc': '2.0'} | message)}\n\n".encode())

        for step in range(self.progress_steps):
            await asyncio.sleep(0.1)
            progress = {"progressToken": params["_meta"]["progressToken"], "progress": step}
            await send(method="notifications/progress", params=progress)
        if self.tools_after_a_call:
            self.tools, self.tools_after_a_call = self.tools_after_a_call, None
            await send(method="notifications/tools/list_changed")
        await send(**answer)
        return stream

    async def resource(self, request):
        return web.json_response({"resource": self.url, "authorization_servers": [self.origin]})

    async def metadata(self, request):
        paths = {"authorization": "authorize", "registration": "register", "revocation": "revoke"}
        found = {f"{kind}_endpoint": f"{self.origin}/{path}" for kind, path in paths.items()}
        found |= {"issuer": self.issuer, "token_endpoint": self.token_url}
        return web.json_response(found | {"code_challenge_methods_supported": self.pkce_methods})

    async def register(self, request):
        self.clients[id := secrets.token_hex()] = given = await request.json()
        return web.json_response(given | {"client_id": id}, status=201)

    async def authorize(self, request):
        query = request.query
        assert query["redirect_uri"] in self.clients[query["client_id"]]["redirect_uris"]
        self.codes[code := secrets.token_hex()] = self.person, query["code_challenge"]
        back = urlencode({"code": code, "state": query["state"]})
        raise web.HTTPFound(f"{query['redirect_uri']}?{back}")

    async def token(self, request):
        form = await request.post()
        if form["grant_type"] == "refresh_token":
            person = self.refresh_tokens.pop(form["refresh_token"], None)  # each works once
        else:
            person, challenge = self.codes.pop(form["code"])
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            assert challenge == base64.urlsafe_b64encode(digest).decode().rstrip("=")
        if person is None or form["resource"] != self.url:
            return web.json_response({"error": "invalid_grant"}, status=400)
        access, refresh = secrets.token_hex(), secrets.token_hex()
        self.tokens[access] = self.refresh_tokens[refresh] = person
        grant = {"access_token": access, "refresh_token": refresh, "expires_in": 3600}
        return web.json_response(grant | {"token_type": "Bearer"})

    async def revoke(self, request):
        self.refresh_tokens.pop((await request.post())["token"], None)
        return web.Response()
