"""A Ray cluster that stays on loopback, for the tests and the benchmarks. Import this before Ray.

Left alone, Ray binds a routable address, and asks cloud metadata addresses where it runs, even with usage statistics
off. It does not ask if the home folder holds a cluster configuration.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0", RAY_DATA_USAGE_DISABLED="1")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@contextmanager
def local_ray(*cores_by_node: int, store_bytes: int = 200 << 20) -> Iterator[None]:
    """Connect this process, and through the environment its children, to new nodes with so many cores each."""
    import ray
    from ray.cluster_utils import Cluster

    if ray._private.ray_constants.ENABLE_RAY_CLUSTER:
        raise RuntimeError("Ray was imported before it was told to stay on loopback")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        with mock.patch.dict(os.environ, HOME=home, RAY_TMPDIR=home, PYTHONPATH=str(Path(__file__).parent.parent)):
            cluster = Cluster()
            try:
                for cores in cores_by_node:
                    cluster.add_node(
                        num_cpus=cores,
                        object_store_memory=store_bytes,
                        include_dashboard=False,
                        node_ip_address="127.0.0.1",
                    )
                os.environ["RAY_ADDRESS"] = cluster.address
                ray.init(log_to_driver=False)
                ray.data.DataContext.get_current().enable_progress_bars = False
                yield
            finally:
                ray.shutdown()
                cluster.shutdown()
