import pytest

from gofer.stores import MemoryStore
from gofer.testing import StoreSuite
from tests.support import stores


class TestEveryStore(StoreSuite):
    pass


class TestBlockingKeyValue(StoreSuite):
    @pytest.fixture
    def store(self):
        return stores.Shelf()


async def test_the_suite_fails_a_store_that_ignores_leases():
    class Unfenced(MemoryStore):
        async def append(self, session, events, *, lease=None, sync=False):
            await super().append(session, events)

    with pytest.raises(AssertionError, match="LeaseLost"):
        await StoreSuite().test_a_former_holder_is_refused(Unfenced())
