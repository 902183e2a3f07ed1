"""Running chunks on Ray Data, in order, with one model for each worker."""

import logging
import os
import pickle
import sys
from collections.abc import Generator, Iterator
from contextlib import redirect_stdout
from typing import Any
from unittest.mock import patch

from mbr.corpus.sources import Record
from mbr.corpus.tasks import Result, Task


class Worker:
    def __init__(self, task: Task, folder: str) -> None:
        self.task = task
        if os.path.isdir(folder):  # where relative paths to models and plug-ins start
            os.chdir(folder)

    def __call__(self, batch: Any) -> dict[str, list[bytes]]:
        # Pickled, since records need not fit one table schema.
        (chunk,) = batch["chunk"].to_pylist()
        try:
            result: Result | Exception = self.task(pickle.loads(chunk))
        except (ValueError, OSError, ImportError) as error:  # a user's mistake, which keeps its short message
            result = error
        return {"result": [pickle.dumps(result)]}


def connect(address: str | None) -> Any:
    """Join a cluster or, without an address, start one that stays on loopback. Returns the `ray` module."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    if address is None:
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system, this means loopback
    try:
        import ray.data
    except ImportError as error:
        raise ImportError("workers need the extra `ray`: pip install 'ray[data]'") from error
    local: dict[str, Any] = {} if address else {"include_dashboard": False, "_node_ip_address": "127.0.0.1"}
    # Even with usage reports off, Ray's API server asks the cloud metadata services where it runs.
    with redirect_stdout(sys.stderr), patch("ray._private.node.Node.start_api_server"):
        ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **local)
    return ray


def run_on_ray(
    task: Task, chunks: Iterator[list[Record]], workers: int | None, address: str | None
) -> Generator[Result, None, None]:
    ray = connect(address)
    import pyarrow

    try:
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order = True
        context.enable_progress_bars = context.print_on_execution_start = False

        resources = ray.cluster_resources()
        cpus, gpus = resources.get("CPU", 1), resources.get("GPU", 0) * task.can_use_gpu()
        workers = workers or int(gpus) or int(cpus)
        if gpus:
            share = {"num_gpus": 1 / -(-workers // int(gpus)), "num_cpus": min(cpus / workers, 1)}
        else:
            share = {
                "num_cpus": _cpu_share(
                    [node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]], workers
                )
            }
        # Ray's object store spills to disk, so the input need not fit in memory.
        blocks = [ray.put(pyarrow.table({"chunk": [pickle.dumps(chunk)]})) for chunk in chunks]
        if not blocks:
            return
        results = ray.data.from_arrow_refs(blocks).map_batches(
            Worker,
            fn_constructor_args=(task, os.getcwd()),
            batch_size=1,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(size=workers, max_tasks_in_flight_per_actor=2),
            **share,
        )
        for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            for result in map(pickle.loads, batch["result"].to_pylist()):
                if isinstance(result, Exception):
                    raise result
                yield result
    finally:
        ray.shutdown()


def _cpu_share(nodes: list[float], workers: int) -> float:
    """The most cores for each worker at which all of them fit on the nodes."""
    fitting = (cores for cores in range(int(max(nodes)), 0, -1) if sum(node // cores for node in nodes) >= workers)
    return next(fitting, 0)
