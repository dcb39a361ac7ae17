"""The training loop on Ray Train's workers, fed by Ray Data, with a rollout actor for each if asked."""

import logging
import secrets
import tempfile
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import ray.train
import torch
from ray.train.torch import TorchTrainer

from addictsim.basics import InputError, Progress
from addictsim.distributed import private_api
from addictsim.distributed.cluster import DriverFolder, in_background, node_resources, on_loopback, require
from addictsim.distributed.data import dataset_of, objects_of
from addictsim.distributed.rendezvous import FileRendezvous, join_process_group
from addictsim.simulators.llm.config import Backend
from addictsim.simulators.llm.readout import Readout
from addictsim.simulators.llm.simulator import LlmSimulator
from addictsim.training.batches import Batch, Group, Pending, TrainingSetup, roll_out
from addictsim.training.config import Resources
from addictsim.training.loop import Actor, Trainer, run_training
from addictsim.training.rewards import Reward

RESTARTS = 3


class RolloutActor:
    """It keeps nothing that a call does not bring, so Ray can restart it and repeat the call."""

    def __init__(self, setup: TrainingSetup, backend: Backend, threads: int) -> None:
        torch.set_num_threads(threads)
        self._course, self._simulator = (
            setup,
            LlmSimulator.open(setup.config, setup.basis, setup.fast, None, backend),
        )

    def roll_out(self, adapter: dict[str, bytes], batch: Batch, own: list[int]) -> list[Group]:
        """Play the trainer's own sessions of a step with this adapter."""
        # The adapter comes through Ray's object store, so trainers and actors need share no disk.
        with tempfile.TemporaryDirectory() as folder:
            for name, content in adapter.items():
                (Path(folder) / name).write_bytes(content)
            engine, readout = self._simulator.engine, Readout.load(Path(folder))
            assert engine and readout
            engine.load_adapter(Path(folder))
            return roll_out(self._simulator.with_readout(readout), self._course, batch, own)


def start_actor(setup: TrainingSetup, backend: Backend, bundle: dict[str, float], threads: int) -> Actor:
    """Start a rollout actor, and return the function with which a trainer calls it."""
    handle: Any = (
        ray.remote(RolloutActor)
        .options(
            num_cpus=bundle["CPU"],
            num_gpus=bundle.get("GPU", 0),
            max_restarts=RESTARTS,
            max_task_retries=RESTARTS,
            # Left to itself, an actor would wait for room in its trainer's placement group, which has none.
            scheduling_strategy="DEFAULT",
            runtime_env={"env_vars": {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}},
        )
        .remote(setup, backend, threads)
    )

    def ask(trainer: Trainer, batch: Batch, own: list[int]) -> Pending:
        with tempfile.TemporaryDirectory() as folder:
            trainer.save(Path(folder))
            adapter = {file.name: file.read_bytes() for file in Path(folder).iterdir()}
        result = handle.roll_out.remote(adapter, batch, own)
        return lambda: ray.get(result)

    return ask


@dataclass(frozen=True)
class _TrainingJob:
    setup: TrainingSetup
    resources: Resources
    reward: Reward | None
    driver_folder: DriverFolder
    bundle: dict[str, float]
    threads: int

    def __call__(self) -> None:
        torch.set_num_threads(self.threads)
        join_process_group(self.driver_folder.path, self.resources.gpu)
        backend = self.resources.rollout_backend
        with self.driver_folder.copy() as (folder, send):

            def mark(done: int, _total: int) -> None:
                (folder / "progress").write_text(str(done))
                send()

            try:
                actor = None if backend == "inline" else start_actor(self.setup, backend, self.bundle, self.threads)
                batches = objects_of(ray.train.get_dataset_shard("batches"))
                run_training(Trainer(self.setup, self.resources, self.reward), batches, folder, actor, mark)
            except InputError as error:
                # Returning, not raising, keeps Ray Train from retrying a mistake.
                (folder / "mistake").write_text(str(error), encoding="utf-8")


def train_on_ray(
    setup: TrainingSetup,
    batches: Iterable[Batch],
    resources: Resources,
    reward: Reward | None,
    folder: Path,
    progress: Progress,
) -> None:
    """As `run_training`. Workers that die are restarted from the checkpoint in `folder`, which they need not see."""
    bundle, processes = resources.bundle, resources.processes
    require([bundle] * processes, "Training")
    nodes = [node.get("CPU", 0) for node in node_resources() if node.get("GPU") or not resources.gpu]
    threads = max(1, int(min(sum(nodes) // processes, max(nodes), 32)))
    for stale in ("mistake", "progress"):
        (folder / stale).unlink(missing_ok=True)
    logging.getLogger("ray.train").setLevel(logging.ERROR)
    trainer = TorchTrainer(
        _TrainingJob(setup, resources, reward, DriverFolder(folder), bundle, threads).__call__,
        scaling_config=ray.train.ScalingConfig(
            num_workers=resources.workers, use_gpu=resources.gpu, resources_per_worker=bundle
        ),
        torch_config=FileRendezvous() if on_loopback() else None,
        datasets={"batches": dataset_of(batches).materialize()},
        # Every worker reads each batch and takes its own share, so the result does not depend on their number.
        dataset_config=ray.train.DataConfig(datasets_to_split=[]),
        run_config=ray.train.RunConfig(
            name=secrets.token_hex(8),
            storage_path=str(folder / "ray"),
            failure_config=ray.train.FailureConfig(max_failures=RESTARTS),
        ),
    )
    private_api.leave_ctrl_c_alone(trainer)
    ended, marker = threading.Event(), folder / "progress"

    def watch() -> None:
        while not ended.wait(0.5):
            if marker.exists() and (done := marker.read_text()):
                progress(int(done), len(setup.config.phases))

    # Only this thread calls Ray: another that did so during the shutdown after Ctrl-C would abort the program.
    watcher = in_background(watch)
    try:
        trainer.fit()
    finally:
        ended.set()
        watcher.result()
        if (folder / "mistake").exists():
            raise InputError((folder / "mistake").read_text(encoding="utf-8"))
