"""Running the `mbr` command."""

import os
import subprocess
import sys

COMMAND = [sys.executable, "-m", "mbr"]


def mbr(*arguments, stdin=b"", **environment):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], input=stdin, capture_output=True, env=os.environ | environment
    )


def error_of(result):
    """The message of a failed run, which must be one line."""
    assert result.returncode
    assert not result.stdout
    (line,) = result.stderr.decode().splitlines()
    return line


def python(code, **environment):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, env=os.environ | environment)
