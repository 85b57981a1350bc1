"""Time jobs on request: a JSON line in, a JSON line out. Needs only the standard library."""

import gc
import importlib
import json
import os
import shutil
import sys
import time
from pathlib import Path

from benchmarks.contenders import UNTIL_EXIT


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What libraries print must not get among the replies.
    jobs, current_contest = {}, None
    for line in sys.stdin:
        contest, name, arguments, scratch = json.loads(line)
        if contest != current_contest:
            jobs, current_contest = {}, contest
        if line not in jobs:
            module, function = name.split(":")
            jobs[line] = getattr(importlib.import_module(f"benchmarks.contenders.{module}"), function)(*arguments)
        # Replacing a file costs much more than writing a new one.
        shutil.rmtree(scratch, ignore_errors=True)
        Path(scratch).mkdir(exist_ok=True)
        gc.collect()
        start = time.perf_counter()
        output = jobs[line]()
        seconds = time.perf_counter() - start
        del output
        written = sum(path.stat().st_size for path in Path(scratch).glob("out*"))
        print(json.dumps([seconds, written]), file=replies, flush=True)


if __name__ == "__main__":
    with UNTIL_EXIT:
        main()
