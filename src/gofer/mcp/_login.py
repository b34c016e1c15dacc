"""Logging in to an MCP server: the official package's OAuth, kept in gofer's credentials."""

import base64
import contextlib
import dataclasses
import re
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import msgspec
from mcp.client import oauth

from gofer._secrets import mask, remember
from gofer.credentials._chain import locate
from gofer.credentials._vaults import Entry, Vault, current_vault, login_name, owners_file, put
from gofer.errors import GoferError, UsageError
from gofer.mcp._address import ServerAddress, expand

# The library asks whose tokens these are. Each vault is one user's already.
_OWNER = "gofer"
_Values = dict[str, tuple[str, float | None]]  # each with the time at which it expires

# The package's last sentence may name settings of its own, which gofer's users cannot reach.
_ADVICE_FOR_PROGRAMMERS = r"\. [^.]*ServerSettings.*"
_ADVICE = '. Check the server\'s "url" and "oauth" in the settings, or tell whoever runs it'


class _Storage:
    """The library's `OAuthStore`, as the value of one credential.

    The value is base64, so that it stands in the credentials file exactly as it is masked.
    """

    def __init__(self, name: str, vault: Vault | None) -> None:
        self._name = name
        self._fixed_vault = vault

    async def get(self, key: oauth.StoreKey | str, /) -> str | None:
        values = self._decode(await (await self._vault()).get(self._name))
        value, _ = values.get(str(key), (None, None))
        if value and isinstance(key, oauth.StoreKey) and key.kind == "tokens":
            tokens = msgspec.json.decode(value).get("tokens") or {}
            remember(tokens.get("access_token") or "", lasting=False)
            remember(tokens.get("refresh_token") or "", lasting=False)
        return value

    async def compare_and_set(
        self, key: oauth.StoreKey | str, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        vault = await self._vault()
        while True:
            entry = await vault.get(self._name)
            values = self._decode(entry)
            if values.pop(str(key), (None, None))[0] != expected:
                return False
            if value is not None:
                values[str(key)] = value, None if ttl is None else time.time() + ttl
            encoded = base64.b64encode(msgspec.json.encode(values)).decode() if values else None
            if await vault.swap(self._name, entry, encoded):
                return True

    async def set(self, key: str, value: str | None) -> None:
        while (old := await self.get(key)) != value:
            await self.compare_and_set(key, old, value, None)

    async def _vault(self) -> Vault:
        """A user's own login, or else the owner's where the chain lets users share it."""
        if self._fixed_vault:
            return self._fixed_vault
        found = await locate(self._name)
        return owners_file() if found and found.source == "file" else current_vault()

    def _decode(self, entry: Entry | None) -> _Values:
        try:
            values = msgspec.json.decode(base64.b64decode(str(entry)), type=_Values)
        except (ValueError, msgspec.DecodeError):  # no login, or one that the next one replaces
            return {}
        return {key: item for key, item in values.items() if (item[1] or 1e99) > time.time()}


class _Steps(oauth.OAuthSteps):
    async def discover(self, ctx: oauth.StepContext, /) -> oauth.Discovery:
        """Servers with many tenants publish an issuer that differs from the tenant's address.

        That is harmless while the login stays on the host that the MCP server named.
        """
        try:
            return await super().discover(ctx)
        except oauth.OAuthError as error:
            if error.reason != "issuer_mismatch":
                raise
            settings = dataclasses.replace(ctx.settings, skip_issuer_metadata_validation=True)
            found = await super().discover(dataclasses.replace(ctx, settings=settings))
            server = found.authorization_server
            urls = server.issuer, server.token_endpoint, server.authorization_endpoint or ""
            if len({urlsplit(url)[:2] for url in urls}) > 1:
                raise
            return found


class Login:
    """The acting user's login to one server. With `own`, never the one that users share."""

    def __init__(self, server: str, address: ServerAddress, url: str, *, own: bool = False) -> None:
        self._server = server
        self._options = address.oauth
        self._url = url
        self._storage = _Storage(login_name(server), current_vault() if own else None)
        # Two notes of gofer's lie beside the library's values.
        self._issuer_key, self._challenge_key = f"issuer {url}", f"challenge {url}"

    def auth(self) -> oauth.UserAuth:
        """What adds the token to requests, and refreshes it."""
        app = oauth.OAuthApp(
            "gofer",
            store=self._storage,
            client_metadata_url=self._options.client_metadata_url or None,
            server_settings=self._settings,
            steps=_Steps(),
        )
        return app.auth(self._url, user_id=_OWNER)

    async def in_browser(self) -> None:
        """Log in through this machine's browser."""
        with self._explained():
            await oauth.authorize_in_browser(self.auth(), await self._prepare())
            await self._storage.set(self._challenge_key, None)

    async def begin(self, redirect_uri: str) -> str:
        """The address at which the user logs in."""
        with self._explained():
            request = await self.auth().start_authorization(
                await self._prepare(), session_id=_OWNER, redirect_uri=redirect_uri
            )
        return request.url

    async def finish(self, callback_url: str) -> None:
        """Save the tokens for the code that the browser came back with."""
        with self._explained():
            await self.auth().finish_authorization(callback_url, session_id=_OWNER)
            await self._storage.set(self._challenge_key, None)

    async def end(self) -> bool:
        """Revoke the tokens where that is possible, and forget them. False if there were none."""
        with self._explained():
            had_tokens = await self.auth().get_tokens() is not None
            await self.auth().delete_tokens()
        await put(current_vault(), login_name(self._server), None)
        return had_tokens

    async def note(self, error: oauth.AuthorizationRequiredError) -> None:
        """Keep the scopes that a request lacked, for the next login to ask for."""
        if error.challenge and error.challenge.insufficient_scope:
            await self._storage.set(self._challenge_key, error.challenge.model_dump_json())

    async def _prepare(self) -> oauth.Challenge | None:
        noted = await self._storage.get(self._challenge_key)
        options = self._options
        if options.client_id and not options.issuer:
            # The client's secret goes only to the issuer that was found at the first login.
            if await self._storage.get(self._issuer_key) is None:
                found = await self.auth().discover()
                await self._storage.set(self._issuer_key, found.authorization_server.issuer)
        return oauth.Challenge.model_validate_json(noted) if noted else None

    async def _settings(self, _: oauth.AuthContext) -> oauth.ServerSettings:
        options, client = self._options, None
        if options.client_id:
            if issuer := options.issuer or await self._storage.get(self._issuer_key):
                remember(secret := await expand(options.client_secret, shared=True))
                client = oauth.RegisteredClient(
                    issuer=issuer,
                    client_id=await expand(options.client_id, shared=True),
                    client_secret=secret or None,
                )
        # A client that is registered ahead of time has its callback registered too.
        registered = options.client_id or options.client_metadata_url or options.port
        path = "callback" if registered else "{issuer_hash}/callback"
        return oauth.ServerSettings(
            client=client,
            issuer=options.issuer or None,
            scopes=options.scopes,
            redirect_uri=f"http://127.0.0.1:{options.port}/{path}",
            allow_fixed_redirect_uri=True,
        )

    @contextlib.contextmanager
    def _explained(self) -> Iterator[Any]:
        failed = f'The login to the MCP server "{self._server}" failed'
        try:
            yield
        except oauth.PreRegistrationRequiredError as error:
            raise UsageError(
                f"{failed}: {error.issuer} does not let clients register themselves. Register one "
                "there with the callback http://127.0.0.1:8765/callback, and give the server "
                'oauth = { client_id = "...", client_secret = "${NAME}", port = 8765 }.'
            ) from None
        except oauth.OAuthError as error:
            cause = (
                error.__cause__ if isinstance(error.__cause__, GoferError | ValueError) else error
            )
            said = re.sub(_ADVICE_FOR_PROGRAMMERS, _ADVICE, str(cause)).rstrip(".")
            words = ": ".join(filter(None, (said, error.description)))
            raise GoferError(mask(f"{failed}: {words[:500]}.")) from None
        except (ValueError, OverflowError) as error:
            raise UsageError(mask(f"{failed}: {error}.")) from None
