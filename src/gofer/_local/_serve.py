"""Run as a script: serves one GGUF file with llama.cpp until standard input closes."""

import json
import os
import sys
from http.client import HTTPConnection
from importlib import import_module
from typing import Any


def main() -> None:
    spec = json.loads(sys.stdin.readline())
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # llama.cpp logs to both streams
    server = _start(spec)
    print(json.dumps(_describe(server.listening_address, spec["key"])), file=report, flush=True)
    sys.stdin.read()  # the pipe closes however the parent ends, SIGKILL included
    os._exit(0)


def _describe(url: str, key: str) -> tuple[str, int, bool]:
    connection = HTTPConnection(url.partition("//")[2])
    connection.request("GET", "/props", headers={"Authorization": f"Bearer {key}"})
    props = json.load(connection.getresponse())
    connection.close()
    return url, props["default_generation_settings"]["n_ctx"], "tools" in props["chat_template"]


def _start(spec: dict[str, Any]) -> Any:
    llama = import_module("xllamacpp")
    params = llama.CommonParams()
    params.model.path = spec["file"]
    params.api_keys = [spec["key"]]
    params.n_ctx = spec["context"]
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = spec["threads"]
    params.n_batch = 128  # a cancelled request is noticed between batches
    params.cache_ram_mib = 1024
    params.verbosity = 1
    params.ui = params.endpoint_slots = params.warmup = False
    if spec["embedding"]:
        params.embedding = True
        params.n_batch = params.n_ubatch = 2048  # a text must fit in one batch
    return llama.Server(params)


if __name__ == "__main__":
    main()
