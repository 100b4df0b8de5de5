"""Arrays of which each process holds a part."""

import os
import socket
import subprocess
import sys


def test_two_processes_solve_warn_and_raise_together(pytestconfig, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "no_grpc_proxy": "127.0.0.1"}
    log = tmp_path / "workers.log"
    with log.open("a") as output:
        workers = [
            subprocess.Popen(
                [sys.executable, "-m", "tests.scale.worker", str(process), address],
                cwd=pytestconfig.rootpath,
                env=environment,
                stdout=output,
                stderr=output,
            )
            for process in range(2)
        ]
    try:
        for worker in workers:
            assert worker.wait(timeout=180) == 0, log.read_text()
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
