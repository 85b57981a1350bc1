"""The inspect command, as a whole process."""

import subprocess
import sys


def command(path, *flags):
    arguments = [sys.executable, "-m", "tfr_arrow", "inspect", path, *flags]
    return lambda: subprocess.run(arguments, check=True, capture_output=True)
