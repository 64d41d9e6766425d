"""`rust-tuned` against the plain engine `rust`, on drawn numpy programs. docs/contributing.md tells how to run it."""

import os

os.environ["GRADRACE_VERIFY"] = "1"
