"""`tfr_arrow.torch.Batches` in PyTorch's and torchdata's loaders, with real workers and ranks, and Grain."""

import json
import multiprocessing
import socket
from itertools import islice

import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.support import run_python, write_records

torch = pytest.importorskip("torch", reason="these are tests of the PyTorch dataset")
StatefulDataLoader = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader
Batches = pytest.importorskip("tfr_arrow.torch").Batches

pytestmark = pytest.mark.filterwarnings("ignore:.*(multi-threaded.*fork|set_vital|worker processes in total)")
ORDERS = {"none": {}, "buffer": {"shuffle_buffer": 50}, "global": {"shuffle": "global"}}
each_order = pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
needs_fork = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork")


@pytest.fixture
def source(tmp_path):
    for number, rows in enumerate([range(150), range(150, 203)]):
        write_records(tmp_path / "data" / f"part-{number}", [{"id": n} for n in rows])
    return tmp_path / "data"


def loader_of(data, workers, kind=StatefulDataLoader, **options):
    return kind(
        data, batch_size=None, num_workers=workers, multiprocessing_context="fork" if workers else None, **options
    )


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def flat(batches):
    return [row for batch in batches for row in batch]


def test_batches_are_tensors(tmp_path):
    table = pa.table({
        "flag": [True, False], "x": [0.5, None], "at": pa.array([5, 6], pa.timestamp("s")),
        "text": ["é", None], "ids": [[1], [2, 3]],
    })  # fmt: skip
    tfr.write_tfrecord(table, tmp_path / "rows")
    [batch] = loader_of(Batches(tmp_path / "rows", 2), 0)
    assert batch["flag"].dtype == torch.bool and batch["at"].tolist() == [5, 6] and batch["text"] == ["é", None]
    assert batch["x"][1].isnan() and batch["x/missing"].tolist() == [False, True]
    assert [row.tolist() for row in batch["ids"]] == [[1], [2, 3]]
    [batch] = loader_of(Batches(tmp_path / "rows", 2, ragged="offsets"), 0)
    assert [part.tolist() for part in batch["text"]] == [list("é".encode()), [0, 2, 2], [False, True]]
    assert torch.nn.EmbeddingBag(4, 3, include_last_offset=True)(*batch["ids"][:2]).shape == (2, 3)
    with pytest.raises(TypeError, match="did you mean 'shuffle'"):
        Batches(tmp_path / "rows", 2, shufle="global")


@needs_fork
@each_order
@pytest.mark.parametrize("options", [{}, {"drop_last": True}, {"epochs": 2, "filter": "id % 4 > 0"}], ids=str)
def test_the_length_is_right_with_any_number_of_workers(source, order, options):
    data = Batches(source, 10, **order, **options)
    passes = [ids(loader_of(data, workers, torch.utils.data.DataLoader)) for workers in (0, 3)]
    assert len(passes[0]) == len(passes[1]) == len(data) == {0: 21, 1: 20, 2: 31}[len(options)]
    assert "shuffle" not in order or passes[0] == passes[1]
    assert options or sorted(flat(passes[1])) == list(range(203))


@needs_fork
@each_order
@pytest.mark.parametrize("batch_size", [10, 67])
def test_equal_shards_with_workers(source, order, batch_size):
    shards = [Batches(source, batch_size, shard=(index, 3), **order) for index in range(3)]
    passes = [ids(loader_of(data, 2)) for data in shards]
    assert {*map(len, shards), *map(len, passes)} == {-(-67 // batch_size)}
    assert len(set(flat(flat(passes)))) == len(flat(flat(passes))) == (203 if batch_size == 10 else 201)


def test_there_is_a_length_only_where_counts_are_known(source, tmp_path, tune):
    tune(MOST_BYTES_COUNTED=0)
    with pytest.raises(TypeError, match="equal_shards=True or write a catalog"):
        len(Batches(source, 10))
    with pytest.raises(TypeError, match="for ever"):
        len(Batches(source, 10, epochs=None, shuffle="global"))
    tfr.write_catalog(source, tmp_path / "catalog")
    assert len(Batches(source, 10, catalog=tmp_path / "catalog")) == len(Batches(source, 10, equal_shards=True)) == 21


@needs_fork
@pytest.mark.parametrize("order", ["buffer", "global"])
def test_set_epoch_reaches_persistent_workers(source, order):
    data = Batches(source, 10, **ORDERS[order])
    loader, passes = loader_of(data, 2, torch.utils.data.DataLoader, persistent_workers=True), []
    for epoch in (0, 1, 0):
        data.set_epoch(epoch)
        passes.append(ids(loader))
    assert passes[0] == passes[2] != passes[1]
    with pytest.raises(RuntimeError, match="StatefulDataLoader"):
        data.state_dict()


@needs_fork
@each_order
@pytest.mark.parametrize("workers", [0, 2])
def test_a_stateful_loader_goes_on_and_then_starts_the_next_epoch(source, order, workers):
    def epochs(state, numbers):
        data = Batches(source, 10, **order)
        loader = loader_of(data, workers)
        loader.load_state_dict(state)
        for number in numbers:
            data.set_epoch(number)
            yield from ((batch["id"].tolist(), loader.state_dict()) for batch in loader)

    batches, states = zip(*epochs({}, [1, 2]), strict=True)
    for done in (7, 21):
        state = json.loads(json.dumps(states[done - 1]))
        assert tuple(batch for batch, _ in epochs(state, [1, 2])) == batches[done:]


@needs_fork
@pytest.mark.parametrize("snapshot_every_n_steps", [1, 4])
def test_a_global_order_goes_on_with_other_workers_and_ranks(source, snapshot_every_n_steps):
    found, state = [], None
    for ranks, workers, steps in [(2, 2, 5), (1, 3, 2), (1, 0, 1), (3, 1, None)]:
        sets = [Batches(source, 5, shuffle="global", shard=(rank, ranks)) for rank in range(ranks)]
        for data in sets if state else ():
            data.load_state_dict(state)
        loaders = [loader_of(data, workers, snapshot_every_n_steps=snapshot_every_n_steps) for data in sets]
        found += flat(flat(zip(*(ids(islice(loader, steps)) for loader in loaders), strict=True)))
        state = loaders[0].state_dict()
    assert found == flat(ids(Batches(source, 5, shuffle="global")))
    assert len(ids(loaders[0])) == len(sets[0])


@needs_fork
def test_a_loader_with_other_workers_says_how_to_go_on(source):
    for order, advice in (("global", r"Batches\.load_state_dict"), ("buffer", r"worker: \[., 2\] then, \[., 3\] now")):
        first, second = (loader_of(Batches(source, 5, **ORDERS[order]), workers) for workers in (2, 3))
        next(iter(first))
        second.load_state_dict(first.state_dict())
        with pytest.raises(ValueError, match=advice):
            iter(second)


RANKS = """
import json, sys
from itertools import islice
import pyarrow.compute as pc, torch, torch.distributed as dist
from torchdata.stateful_dataloader import StatefulDataLoader
from tfr_arrow.torch import Batches

def train(rank, folder):
    early = Batches(f"{folder}/data", 8, shuffle_buffer=50, filter=pc.field("id") != 5)
    dist.init_process_group("gloo", init_method=f"file://{folder}/meeting", rank=rank, world_size=2)
    results = []
    for data, method in [(early, "spawn"), (Batches(f"{folder}/data", 8, shuffle="global", filter="id <> 5"), "fork")]:
        first = StatefulDataLoader(data, batch_size=None, num_workers=1, multiprocessing_context=method)
        second = StatefulDataLoader(data, batch_size=None, num_workers=1, multiprocessing_context="fork")
        batches = list(islice(first, 5))
        second.load_state_dict(first.state_dict())
        for batch in second:
            dist.all_reduce(torch.ones(1))  # This would hang if the ranks had different numbers of batches.
            batches.append(batch)
        assert len(batches) == len(first)
        results.append(torch.cat([batch["id"] for batch in batches]).tolist())
    with open(f"{folder}/rank-{rank}.json", "w") as file:
        json.dump(results, file)
    dist.destroy_process_group()

if __name__ == "__main__":
    torch.multiprocessing.start_processes(train, (sys.argv[1],), 2, start_method="fork")
"""


@needs_fork
def test_two_ranks_with_spawned_and_forked_workers(source, tmp_path):
    (tmp_path / "train.py").write_text(RANKS)
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    run_python(tmp_path / "train.py", tmp_path, env={"GLOO_SOCKET_IFNAME": loopback})
    ranks = [json.loads((tmp_path / f"rank-{rank}.json").read_text()) for rank in range(2)]
    for first, second in zip(*ranks, strict=True):
        assert len(first) == len(second) and sorted(first + second) == [n for n in range(203) if n != 5]


def test_grain_shuffles_shards_and_resumes_over_random_access(source):
    grain = pytest.importorskip("grain")

    def iterator():
        rows = grain.MapDataset.source(tfr.random_access(source))
        return iter(rows.shuffle(seed=0)[1::2].batch(10).to_iter_dataset())

    first, second = iterator(), iterator()
    early = ids(islice(first, 4))
    second.set_state(first.get_state())
    rest = ids(first)
    assert ids(second) == rest and len(set(flat(early + rest))) == 101
