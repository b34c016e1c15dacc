"""Azure OpenAI: either of OpenAI's protocols, with a key or with Microsoft Entra ID."""

import re
from collections.abc import Callable
from functools import lru_cache

from yarl import URL

from gofer._core.model import Request
from gofer._util import threads
from gofer._util.hints import missing_extra
from gofer.errors import UsageError
from gofer.providers._chat import ChatCompletions
from gofer.providers._json import Json
from gofer.providers._keys import ApiKey, Key, environment
from gofer.providers._responses import Responses
from gofer.providers._vendors import Vendor

_SCOPES = {
    ".azure.us": "https://cognitiveservices.azure.us/.default",
    ".azure.cn": "https://cognitiveservices.azure.cn/.default",
    "": "https://cognitiveservices.azure.com/.default",
}


class Azure(ChatCompletions):
    """Every deployment serves Chat Completions but the newest, which need Responses."""

    has_cloud_login = True

    def __init__(self, provider: str, model: str, vendor: Vendor, key: ApiKey | None = None):
        super().__init__(provider, model, vendor, key)
        self._may_switch = vendor.protocol == "azure"
        if vendor.protocol == "openai-responses" or (
            self._may_switch and self._facts.needs_responses
        ):
            self._use_responses()

    def _use_responses(self) -> None:
        self._may_switch = False
        self._writer = Responses.writer(self._provider, self._model, self._facts)
        self.reader = Responses.reader
        self._urls = (self._url("/responses"),) * 2

    async def _write(self, request: Request, options: Json, stream: bool) -> bytes:
        if self._may_switch and options.get("web_search"):
            self._use_responses()
        return await super()._write(request, options, stream)

    def _learn(self, request: Request, options: Json, refusal: str) -> bool:
        # A deployment's name need not say which model it is.
        signs = ("/responses", "responses api", "operation does not work", "operation is unsupp")
        if self._may_switch and any(sign in refusal.lower() for sign in signs):
            self._use_responses()
            return True
        return super()._learn(request, options, refusal)

    def _base_url(self, given: str) -> str:
        given = super()._base_url(given)
        if not given or "openai/" in given.partition("//")[2].partition("/")[2]:
            return given
        return f"{given.removesuffix('/openai')}/openai/v1"  # Azure's variable names only the host

    def _url(self, path: str) -> URL:
        """The portal shows addresses of the dated API, whose deployments have no Responses."""
        url = super()._url(path)
        in_v1 = re.sub(
            r"/openai/deployments/[^/]+/responses$", "/openai/v1/responses", url.raw_path
        )
        url = url.with_path(in_v1, encoded=True, keep_query=True)
        is_dated = re.match(r"\d{4}-", url.query.get("api-version", ""))
        return (
            url.without_query_params("api-version") if is_dated and "/openai/v1/" in in_v1 else url
        )

    def _headers(self, key: Key | None) -> dict[str, str]:
        if key is None or callable(self._key) or key.value.startswith("eyJ"):  # an Entra token
            return super()._headers(key)
        return {"api-key": key.value}

    def _needs_key(self) -> bool:
        return (self._base.host or "").endswith((".azure.com", ".azure.us", ".azure.cn"))

    async def _cloud_headers(self, url: URL, body: bytes | None) -> dict[str, str]:
        return {"Authorization": f"Bearer {await threads.in_thread(self._entra_token)}"}

    def _entra_token(self) -> str:
        try:
            from azure.core.exceptions import AzureError
            from azure.identity import DefaultAzureCredential  # noqa: F401
        except ImportError:
            need = missing_extra("azure", "Microsoft Entra ID")
            raise UsageError(f"{self._no_key()}. {need}") from None
        host = self._base.host or ""
        scope = next(scope for ending, scope in _SCOPES.items() if host.endswith(ending))
        on_this_machine = host in ("localhost", "::1") or host.startswith("127.")
        try:
            return _tokens(scope, on_this_machine, environment("AZURE_"))()
        except (AzureError, ValueError) as error:
            reason = " ".join(str(error).split())[:400]
            raise UsageError(
                f"{self._no_key()}. Or sign in to Microsoft Entra ID with: az login\n{reason}"
            ) from None


@lru_cache(8)
def _tokens(scope: str, on_this_machine: bool, variables: object) -> Callable[[], str]:
    """The library keeps the token and renews it."""
    from azure.identity import DefaultAzureCredential, get_bearer_token_provider

    # Any program can listen on a local port, so none is given the machine's own identity.
    credential = DefaultAzureCredential(exclude_managed_identity_credential=on_this_machine)
    return get_bearer_token_provider(credential, scope)
