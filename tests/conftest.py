import os
import signal

import pytest

from gofer import _secrets
from gofer._config import settings
from tests.support.vendors import vendors  # noqa: F401

# A shell starts a background job with Ctrl-C ignored, which child processes would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def isolated(tmp_path, tmp_path_factory, monkeypatch):
    """Every test has an empty folder, an empty home, default settings and no real key."""
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_BASE_URL", "_TOKEN", "OLLAMA_HOST", "_ENDPOINT")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GOFER_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.delenv("AWS_BEARER_TOKEN_BEDROCK", raising=False)
    # The clouds' libraries would look for a metadata address.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "EnvironmentCredential")
    monkeypatch.chdir(tmp_path)
    # A store that a test has killed never comes back.
    monkeypatch.setattr("gofer._core.journal.OUTAGE_SECONDS", 0.0)
    # A stream holds back what could begin a known secret, so no test may know another's.
    _secrets._known.__init__()
    _secrets._leads.clear()
    _secrets.configure_masking({}, (), ())
    settings.reset()
    yield
    settings.reset()


def pytest_collection_modifyitems(config, items):
    if not os.environ.get("CI") and "local_model" not in config.option.markexpr:
        skip = pytest.mark.skip("It downloads up to 3.5 GB. Run: scripts/test -m local_model")
        for item in items:
            if item.get_closest_marker("local_model"):
                item.add_marker(skip)
