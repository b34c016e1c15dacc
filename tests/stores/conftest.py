import pytest

from gofer.stores import open_store
from tests.support import stores


@pytest.fixture(params=stores.KINDS)
async def store(request):
    store = open_store(stores.new(request.param))
    yield store
    await store.close()


@pytest.fixture(params=stores.DATABASES)
async def url(request):
    url = stores.new(request.param)
    yield url
    await open_store(url).close()
