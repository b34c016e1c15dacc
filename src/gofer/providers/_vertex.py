"""Google Cloud's Vertex AI, which serves Gemini and Claude in their own protocols."""

import re
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder
from yarl import URL

from gofer._config.settings import variable
from gofer._core.model import Request
from gofer._util import threads
from gofer._util.hints import missing_extra
from gofer.errors import AuthError, Unreachable, UsageError
from gofer.messages import Part
from gofer.providers._anthropic import AnthropicMessages, AnthropicWriter
from gofer.providers._client import Client
from gofer.providers._facts import facts_of, plain_name
from gofer.providers._gemini import Gemini, GeminiWriter, Vector
from gofer.providers._json import Json
from gofer.providers._keys import ApiKey, Key, environment
from gofer.providers._vendors import Vendor

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_UNKNOWN_PROJECT = "_project_"  # no project has such an id
_SIGN_IN = "Run: gcloud auth application-default login, or set GOOGLE_APPLICATION_CREDENTIALS."
_refreshing = threading.Lock()


def vertex(provider: str, model: str, vendor: Vendor, key: ApiKey | None = None) -> Client:
    is_claude = plain_name(facts_of(provider, model).like or model).startswith("claude")
    return (_Claude if is_claude else _Gemini)(provider, model, vendor, key)


class _Vertex(Client):
    """The address and the credentials, which both protocols share."""

    has_cloud_login = True
    version = "v1"
    publisher = ""

    def _base_url(self, given: str) -> str:
        if "/projects/" in given:
            return given
        location = _setting("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION").lower() or "global"
        project = _setting("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID")
        given = given or f"https://{_host(location)}"
        if not re.search(r"/v1(beta1)?$", given):
            given = f"{given}/{self.version}"
        return f"{given}/projects/{project or _UNKNOWN_PROJECT}/locations/{location}"

    @property
    def _resource(self) -> str:
        name = re.sub(r"[^\w./@-]|\.\.", "_", self._model, flags=re.A)  # it is part of the address
        if name.startswith(("publishers/", "endpoints/")):
            return name
        return f"publishers/{self.publisher}/models/{name.rpartition('/')[2]}"

    async def _resolved(self, url: URL) -> URL:
        if _UNKNOWN_PROJECT not in url.path:
            return url
        project = None
        if self._key is None:
            _, project = await threads.in_thread(_default_credentials, environment("GOOGLE_"))
        if not project:
            raise UsageError(f"No Google Cloud project for {self.name}. Set GOOGLE_CLOUD_PROJECT.")
        return url.with_path(url.path.replace(_UNKNOWN_PROJECT, project), keep_query=True)

    def _headers(self, key: Key | None) -> dict[str, str]:
        if key and key.value.startswith(("AIza", "AQ.")):  # an API key, not an access token
            return {"x-goog-api-key": key.value}
        return Client._headers(self, key)

    def _needs_key(self) -> bool:
        return (self._base.host or "").endswith(".googleapis.com")

    def _key_advice(self) -> str:
        if self._key:
            return super()._key_advice()
        return f"The account needs the role Vertex AI User. {_SIGN_IN}"

    async def _cloud_headers(self, url: URL, body: bytes | None) -> dict[str, str]:
        return await threads.in_thread(_authorization)


class _ClaudeWriter(AnthropicWriter):
    def body(self, request: Request, system: str, options: Json, stream: bool) -> Json:
        body = super().body(request, system, options, stream)
        del body["model"]
        return {"anthropic_version": "vertex-2023-10-16", **body}


class _Claude(_Vertex, AnthropicMessages):
    writer = _ClaudeWriter
    publisher = "anthropic"

    def _path(self, stream: bool) -> str:
        return f"/{self._resource}:{'streamRawPredict' if stream else 'rawPredict'}"


class _GeminiWriter(GeminiWriter):
    needs_server_tools_flag = False

    def message(self, role: str, parts: list[Part]) -> list[Json]:
        turns = super().message(role, parts)
        for turn in turns:  # Vertex pairs calls and results by their order, and may refuse ids
            for block in turn["parts"]:
                (block.get("functionCall") or block.get("functionResponse") or {}).pop("id", None)
        return turns


class _Prediction(Struct):
    embeddings: Vector


class _Predictions(Struct):
    predictions: list[_Prediction]


class _Embedded(Struct):
    embedding: Vector


class _Gemini(_Vertex, Gemini):
    writer = _GeminiWriter
    version = "v1beta1"
    publisher = "google"
    embedding_batch = 1  # all that embedContent takes

    async def _embed(self, texts: Sequence[str]) -> list[list[float]]:
        [text] = texts
        if re.search("gemini|maas", self._model):  # only the older models have `predict`
            url = self._url(f"/{self._resource}:embedContent")
            content = {"role": "user", "parts": [{"text": text}]}
            embedded: _Embedded = await self._fetch(url, {"content": content}, Decoder(_Embedded))
            return [embedded.embedding.values]
        url, body = self._url(f"/{self._resource}:predict"), {"instances": [{"content": text}]}
        found: _Predictions = await self._fetch(url, body, Decoder(_Predictions))
        return [prediction.embeddings.values for prediction in found.predictions]


def _setting(*names: str) -> str:
    for name in names:
        if value := (variable(name) or "").strip():
            if not re.fullmatch(r"[\w.:-]+", value) or ("PROJECT" not in name and "." in value):
                raise UsageError(f'{name} is "{value}". Give a plain id, not a path.')
            return value
    return ""


def _host(location: str) -> str:
    if location in ("us", "eu"):
        return f"aiplatform.{location}.rep.googleapis.com"
    return f"{location}-aiplatform.googleapis.com".removeprefix("global-")


@lru_cache(8)
def _default_credentials(variables: object) -> tuple[Any, str | None]:
    try:
        import google.auth
        from google.auth.exceptions import GoogleAuthError
    except ImportError:
        raise UsageError(missing_extra("vertex", "Signing in to Google Cloud")) from None
    try:
        return google.auth.default(scopes=[_SCOPE])
    except GoogleAuthError as error:
        raise UsageError(f"No Google Cloud credentials. {_SIGN_IN}\n{error}") from None


def _authorization() -> dict[str, str]:
    credentials, _ = _default_credentials(environment("GOOGLE_"))
    from google.auth.exceptions import GoogleAuthError, TransportError
    from google.auth.transport.requests import Request as Transport

    headers: dict[str, str] = {}
    try:
        with _refreshing:
            if not credentials.valid:  # also when it is about to expire
                credentials.refresh(Transport())
            credentials.apply(headers)
    except TransportError as error:
        raise Unreachable(f"Cannot reach Google to renew the access token: {error}") from None
    except GoogleAuthError as error:
        raise AuthError(f"Google refused the credentials: {error}. {_SIGN_IN}") from None
    return headers
