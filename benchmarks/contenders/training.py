"""Our training batches. Opening the source and sampling its schema are timed too."""

from collections import deque
from itertools import islice

import tfr_arrow as tfr


def shuffled_batches(path, batch_size, shuffle_buffer, defaults=None, ragged="objects"):
    """Without a buffer, the shuffle is global."""
    options = {"shuffle_buffer": shuffle_buffer, "shuffle": None if shuffle_buffer else "global", "seed": 0}
    options |= {"defaults": defaults, "ragged": ragged}
    return lambda: deque(tfr.training_batches(path, batch_size, **options), 0)


def resume(path, batch_size, options):
    """Open the source, load a state from nine tenths of an epoch, and take a batch."""
    batches = tfr.training_batches(path, batch_size, ragged="offsets", **options)
    deque(islice(batches, 9 * tfr.count(path) // batch_size // 10), 0)
    state = batches.state_dict()
    batches.close()

    def go_on():
        resumed = tfr.training_batches(path, batch_size, ragged="offsets", **options)
        resumed.load_state_dict(state)
        return resumed, next(resumed)

    return go_on
