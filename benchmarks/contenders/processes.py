"""Whole processes, start-up included."""

import os
import subprocess
import sys


def python(arguments, environment=None):
    command, environment = [sys.executable, "-P", *arguments], os.environ | (environment or {})
    return lambda: subprocess.run(command, env=environment, check=True, capture_output=True)
