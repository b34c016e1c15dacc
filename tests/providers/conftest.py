import pytest

import gofer
from tests.support.vendors import MODELS, vendors  # noqa: F401


@pytest.fixture(params=MODELS)
def protocol(request):
    return request.param


@pytest.fixture
def model(vendors, protocol):  # noqa: F811
    """Each of the four protocols in turn."""
    return gofer.model(MODELS[protocol])
