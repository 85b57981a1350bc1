"""`read_hparams`, on logs that Keras, PyTorch and Lightning wrote, and on logs made by hand."""

from importlib.util import find_spec

import pyarrow as pa
import pytest
from google.protobuf.struct_pb2 import Struct

import tfr_arrow as tfr
from tests.protos_support import delimited, event, simple_value, write_log
from tests.support import run_python

NAME = "events.out.tfevents.1.host"
KERAS = """
import keras, numpy as np
from tensorboard.plugins.hparams import api as hp
for units in (1, 2):
    folder = f"{logs}/trial{units}"
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(units)])
    model.compile("sgd", "mse", run_eagerly=True)
    callbacks = [keras.callbacks.TensorBoard(folder), hp.KerasCallback(folder, {"units": units, "bias": True})]
    data = np.ones((2, 1)), np.ones((2, units))
    model.fit(*data, validation_data=data, callbacks=callbacks, verbose=0)
"""
PYTORCH = """
from torch.utils.tensorboard import SummaryWriter
with SummaryWriter(f"{logs}/one") as writer:
    writer.add_scalar("loss", 0.5, 1)
    writer.add_hparams({"lr": 0.1, "optimizer": "sgd", "bias": True}, {"best": 0.25})
with SummaryWriter(f"{logs}/sweep") as writer:
    for lr in (0.2, 0.3):
        writer.add_hparams({"lr": lr}, {"best": lr}, run_name=f"lr{lr}")
"""
LIGHTNING = """
from lightning.pytorch.loggers import TensorBoardLogger
for decay in (0.01, None):
    logger = TensorBoardLogger(logs)
    logger.log_hyperparams({"decay": decay, "model": {"layers": [1, 2]}})
    logger.log_hyperparams({"batch_size": 32})
    logger.log_metrics({"loss": 0.5}, 1)
    logger.finalize("success")
"""


def logged_by(program, logs, *needs):
    """Each library runs in a process of its own, since they are slow to load and do not all get along."""
    if not all(map(find_spec, (*needs, "tensorboard"))):
        pytest.skip(f"{needs[0]} is the independent writer")
    run_python("-c", f"logs = {str(logs)!r}{program}")
    return tfr.read_hparams(logs)


def joined(logs, tag, name):
    scalars = tfr.read_table(logs, columns=["run", "value"], filter=f"tag = '{tag}'")
    table = scalars.join(tfr.read_hparams(logs), "run").sort_by("run")
    return list(zip(table["run"].to_pylist(), table[name].to_pylist(), strict=True))


def test_keras(tmp_path):
    table = logged_by(KERAS, tmp_path, "keras", "tensorflow")
    assert table.schema == pa.schema({"run": pa.string(), "bias": pa.bool_(), "units": pa.float64()})
    assert joined(tmp_path, "epoch_loss", "units") == [
        (f"trial{units}/{part}", units) for units in (1, 2) for part in ("train", "validation")
    ]
    assert joined(tmp_path / "trial2", "epoch_loss", "units") == [("train", 2), ("validation", 2)]


def test_pytorch(tmp_path):
    rows = logged_by(PYTORCH, tmp_path, "torch").sort_by("run").to_pylist()
    assert rows[0] == {"run": "one", "bias": 1, "lr": 0.1, "optimizer": "sgd"} and len(rows) == 4
    assert rows[3] == {"run": "sweep/lr0.3", "bias": None, "lr": 0.3, "optimizer": None}
    assert joined(tmp_path, "loss", "lr") == [("one", 0.1)]
    assert [lr for _, lr in joined(tmp_path, "best", "lr")] == [0.1, 0.2, 0.3]


def test_lightning(tmp_path):
    shared = {"batch_size": 32, "model/layers": "[1, 2]"}
    assert logged_by(LIGHTNING, tmp_path, "lightning").to_pylist() == [
        {"run": "lightning_logs/version_0", "decay": "0.01", **shared},
        {"run": "lightning_logs/version_1", "decay": "None", **shared},
    ]
    assert [size for _, size in joined(tmp_path, "loss", "batch_size")] == [32, 32]


def session_start(content):
    plugin = delimited(1, delimited(1, b"hparams"), delimited(2, content))
    return event(0, delimited(1, b"_hparams_/session_start_info") + delimited(9, plugin))


def hparams(**values):
    """A Struct has its map in field 1, as a session's start has."""
    struct = Struct()
    struct.update(values)
    return session_start(delimited(3, struct.SerializeToString()))


LOSS = event(1, simple_value("loss", 0.5))


def test_kinds_of_value(tmp_path):
    write_log(tmp_path / "a" / NAME, [hparams(run="x", n=1, flag=True, mixed=True, sizes=[1, {"é": None}], none=None)])
    write_log(tmp_path / "b" / NAME, [LOSS, hparams(n=2.5, mixed=3)])
    write_log(tmp_path / "c" / NAME, [LOSS])
    assert tfr.read_hparams(tmp_path).to_pydict() == {
        "run": ["a", "b"],
        "flag": [True, None],
        "mixed": ["true", "3.0"],
        "n": [1, 2.5],
        "none": [None, None],
        "hparam_run": ["x", None],
        "sizes": ['[1.0, {"é": null}]', None],
    }
    assert tfr.read_hparams(tmp_path / "c").to_pydict() == {"run": []}


def test_which_runs_share_hyperparameters(tmp_path):
    logs = {"a": [hparams(n=1)], "a/eval/deep": [LOSS], "a/own": [hparams(m=2)], "ab": [LOSS], "sweep": [LOSS]}
    logs |= {f"sweep/170000000{n}.5": [hparams(n=n)] for n in (3, 4)}
    for run, events in logs.items():
        write_log(tmp_path / run / NAME, events)
    table = tfr.read_hparams(tmp_path)
    assert dict(zip(table["run"].to_pylist(), table["n"].to_pylist(), strict=True)) == {
        "a": 1, "a/eval/deep": 1, "a/own": None, "sweep/1700000003.5": 3, "sweep/1700000004.5": 4,
    }  # fmt: skip


def test_a_value_that_a_restart_changed_is_told(tmp_path, chunk_bytes):
    chunk_bytes(100)
    write_log(tmp_path / NAME, [hparams(lr=0.1, seed=1), *[LOSS] * 20, hparams(seed=1, epochs=3)])
    write_log(tmp_path / "events.out.tfevents.2.host", [hparams(lr=0.2, seed=1)])
    with pytest.warns(UserWarning, match=r"the run '\.' changed 'lr' from 0.1 to 0.2; its row") as told:
        assert tfr.read_hparams(tmp_path).to_pylist() == [{"run": ".", "epochs": 3, "lr": 0.2, "seed": 1}]
    assert [warning.filename for warning in told] == [__file__]


def test_errors(tmp_path):
    write_log(tmp_path / NAME, [session_start(b"\x1a\x05"), hparams(n=1)])
    with pytest.raises(tfr.DecodeError, match=r"tfevents.1.host, record 1, byte \d+: the hyperparameters"):
        tfr.read_hparams(tmp_path)
    with pytest.warns(UserWarning, match="skipped"):
        assert tfr.read_hparams(tmp_path, on_error="skip")["n"].to_pylist() == [1]
    with pytest.raises(ValueError, match="row_index_name does not apply"):
        tfr.read_hparams(tmp_path, row_index_name="n")
