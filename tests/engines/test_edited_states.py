"""A training state that was edited, and given a new checksum, is refused or stands for some place in the source."""

import hashlib
import json
import random
from collections import Counter
from itertools import islice

import pytest

import tfr_arrow as tfr
from tests.fuzzing_json import edited
from tests.support import write_records

ARGUMENTS = {
    "in order": {},
    "buffer": {"shuffle_buffer": 20, "seed": 1},
    "shard": {"shuffle_buffer": 20, "seed": 1, "shard": (1, 2), "equal_shards": True, "filter": "id % 5 > 0"},
    "global": {"shuffle": "global", "seed": 1, "shard": (1, 2)},
}


@pytest.fixture
def source(tmp_path):
    for first in range(0, 200, 40):
        write_records(tmp_path / f"part-{first:03}", [{"id": n} for n in range(first, first + 40)])
    return tmp_path


def outcomes_of_edits(source, arguments, cases, seed=0):
    batches, draw, outcomes = tfr.training_batches(source, 8, epochs=2, **arguments), random.Random(seed), Counter()
    list(islice(batches, 7))
    saved = batches.state_dict()
    del saved["check"]
    for _ in range(cases):
        state = edited(saved, draw) if draw.random() < 0.5 else saved | edited({"position": saved["position"]}, draw)
        state["check"] = hashlib.sha256(json.dumps(state, sort_keys=True).encode()).hexdigest()[:32]
        try:
            batches.load_state_dict(state)
        except ValueError as error:
            assert "state" in str(error), state
            outcomes["refused"] += 1
            continue
        try:
            ids = [n for batch in batches for n in batch["id"].tolist()]
        except tfr.CorruptRecordError:  # The state says that a record begins where none does.
            outcomes["no record"] += 1
            continue
        assert set(ids) <= set(range(200)) and len(ids) <= 400, state
        outcomes["read"] += 1
    return outcomes


@pytest.mark.parametrize("arguments", ARGUMENTS.values(), ids=ARGUMENTS)
def test_random_edits(source, tune, arguments):
    tune(WINDOW_BYTES=100)
    outcomes = outcomes_of_edits(source, arguments, 150)
    assert outcomes["refused"] > 50 and outcomes["read"] > 5


def test_a_loaders_state_needs_each_worker_once_and_a_count_of_steps(source):
    loaders = pytest.importorskip("torchdata.stateful_dataloader")
    from tfr_arrow.torch import Batches

    data = Batches(source, 8, shuffle="global")
    loader = loaders.StatefulDataLoader(data, batch_size=None, num_workers=2)
    list(islice(loader, 3))
    state = loader.state_dict()
    for steps in (-1, 1.5, None, "1"):
        with pytest.raises(ValueError, match="is damaged"):
            data.load_state_dict(state | {"_steps_since_snapshot": steps})
    workers = state["_snapshot"]["_worker_snapshots"]
    workers["worker_1"] = workers["worker_0"]
    with pytest.raises(ValueError, match="all 2 loader workers"):
        data.load_state_dict(state)
