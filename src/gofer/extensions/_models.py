"""What stands between the loop and a model: retries, fallback and default options."""

import logging
from collections.abc import Sequence
from typing import Any

from gofer import Extension, Model, Reply, Request, Run
from gofer._core.extension import NextModel
from gofer.errors import ProviderError
from gofer.extensions._argument_checks import model_or_name

logger = logging.getLogger("gofer")


def resolve(model: str | Model) -> Model:
    if isinstance(model, Model):
        return model
    from gofer import providers

    return providers.model(model)


async def with_retries(ask: NextModel, request: Request) -> Reply:
    """A provider that has used up its own attempts clears `retryable`, so none multiply."""
    attempt = 0
    while True:
        try:
            return await ask(request)
        except ProviderError as error:
            if not error.retryable:
                raise
            from gofer.providers._retry import RETRIES, wait

            retries = request.model._further_attempts if request.model else RETRIES
            if not await wait(error, attempt, retries):
                raise
            attempt += 1


class Fallback(Extension):
    """Goes down the chain when a model fails, and stays there for the rest of the run."""

    order = -90

    def __init__(self, chain: Sequence[str | Model]) -> None:
        for model in chain:
            model_or_name(model, "fallback")
        self._chain = chain

    async def start(self, run: Run) -> None:
        # A misspelt name should show now, and not first in an outage.
        self._chain = [resolve(model) for model in self._chain]
        run.data[self] = iter(self._chain)

    async def around_model(self, run: Run, request: Request, proceed: NextModel) -> Reply:
        earlier = ""
        while True:
            try:
                return await proceed(request)
            except ProviderError as error:
                if (model := next(run.data[self], None)) is None:
                    error.args = (f"{error}{earlier}",)
                    raise
                logger.warning("%s failed, so %s takes over: %s", run.model.name, model.name, error)
                earlier += f"\nBefore that, {run.model.name} failed: {error}"
            run.model = model
            request = request.replace(model=model, messages=run.messages())


class DefaultOptions(Extension):
    """Model options for an agent and its sub-agents, wherever they set none of their own."""

    order = -95

    def __init__(self, **options: Any) -> None:
        self._options = options

    async def around_model(self, run: Run, request: Request, proceed: NextModel) -> Reply:
        return await proceed(request.replace(options={**self._options, **request.options}))

    def for_subagent(self, run: Run) -> Extension:
        inherited = DefaultOptions(**self._options)
        inherited.order = self.order + 1
        return inherited
