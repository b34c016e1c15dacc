"""Stands in for a browser: it opens an address and follows the redirects."""

import sys
from urllib.request import ProxyHandler, build_opener

build_opener(ProxyHandler({})).open(sys.argv[1], timeout=30).close()
