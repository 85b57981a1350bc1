"""What gets timed. Each function sets up, untimed, and returns the job to time.

They run in worker processes, the peers' in an environment without tfr_arrow, so imports stay inside the functions or
modules that need them.
"""

from contextlib import ExitStack

# What several jobs share, such as a cluster. The worker closes it when it ends.
UNTIL_EXIT = ExitStack()
