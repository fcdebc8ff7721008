"""A real Ray cluster of two nodes that speaks only over loopback.

A head node probes cloud metadata addresses and posts a usage report unless it is given the home
and the variables below, before Ray is imported. So this needs a process of its own.
"""

import contextlib
import os
import socket
import sys
import tempfile
from pathlib import Path


@contextlib.contextmanager
def two_nodes():
    """Yields the cluster and its second node. Both have a working folder of their own."""
    assert "ray" not in sys.modules
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, socket.socket() as sink:
        sink.bind(("127.0.0.1", 0))
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        os.environ |= {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{sink.getsockname()[1]}",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "500",
        }
        from ray.cluster_utils import Cluster

        node = {"num_cpus": 2, "node_ip_address": "127.0.0.1", "include_dashboard": False}
        with contextlib.chdir(home):
            cluster = Cluster(initialize_head=True, head_node_args=node)
            second = cluster.add_node(**node)
        try:
            yield cluster, second
        finally:
            cluster.shutdown()
