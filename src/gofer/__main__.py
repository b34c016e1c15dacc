import os
import sys

# `python -m` imports from the working directory first, and that may be an untrusted clone.
if not sys.flags.safe_path and sys.path[0] == os.getcwd():
    del sys.path[0]

from gofer._cli import main

main(prog_name="gofer")
