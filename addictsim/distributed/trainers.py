"""The training loop on Ray Train's workers, fed by Ray Data."""

import logging
import secrets
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import ray
import ray.train
import torch
from ray.train.torch import TorchTrainer

from addictsim.basics import InputError, Progress
from addictsim.distributed.actors import RESTARTS, start_actor
from addictsim.distributed.cluster import in_background, node_resources, on_loopback, require
from addictsim.distributed.data import dataset_of, objects_of
from addictsim.distributed.relay import Relay
from addictsim.distributed.rendezvous import FileRendezvous, join_process_group
from addictsim.training.config import Resources
from addictsim.training.lessons import Course, Lesson
from addictsim.training.loop import Trainer, run_lessons
from addictsim.training.rewards import Reward


@dataclass(frozen=True)
class _Job:
    course: Course
    resources: Resources
    reward: Reward | None
    relay: Relay
    bundle: dict[str, float]
    threads: int

    def __call__(self) -> None:
        torch.set_num_threads(self.threads)
        join_process_group(self.relay.home, self.resources.gpu)
        backend = self.resources.rollout_backend
        with self.relay.copy() as (folder, send):

            def mark(done: int, _total: int) -> None:
                (folder / "progress").write_text(str(done))
                send()

            try:
                actor = None if backend == "inline" else start_actor(self.course, backend, self.bundle, self.threads)
                lessons = objects_of(ray.train.get_dataset_shard("lessons"))
                run_lessons(Trainer(self.course, self.resources, self.reward), lessons, folder, actor, mark)
            except InputError as error:
                # Returning, not raising, keeps Ray Train from retrying a mistake.
                (folder / "mistake").write_text(str(error), encoding="utf-8")


class _Interruptible(TorchTrainer):
    def _register_sigint_handler(self, controller: object) -> None:
        """Ray's own handler would answer Ctrl-C by ending the program with success."""


def train_on_ray(
    course: Course,
    lessons: Iterable[Lesson],
    resources: Resources,
    reward: Reward | None,
    folder: Path,
    progress: Progress,
) -> None:
    """As `run_lessons`. Workers that die are restarted from the checkpoint in `folder`, which they need not see."""
    bundle, processes = resources.bundle, resources.processes
    require([bundle] * processes, "Training")
    nodes = [node.get("CPU", 0) for node in node_resources() if node.get("GPU") or not resources.gpu]
    threads = max(1, int(min(sum(nodes) // processes, max(nodes), 32)))
    for stale in ("mistake", "progress"):
        (folder / stale).unlink(missing_ok=True)
    logging.getLogger("ray.train").setLevel(logging.ERROR)
    trainer = _Interruptible(
        _Job(course, resources, reward, Relay(folder), bundle, threads).__call__,
        scaling_config=ray.train.ScalingConfig(
            num_workers=resources.workers, use_gpu=resources.gpu, resources_per_worker=bundle
        ),
        torch_config=FileRendezvous() if on_loopback() else None,
        datasets={"lessons": dataset_of(lessons).materialize()},
        # Every worker reads each lesson and takes its own share, so the result does not depend on their number.
        dataset_config=ray.train.DataConfig(datasets_to_split=[]),
        run_config=ray.train.RunConfig(
            name=secrets.token_hex(8),
            storage_path=str(folder / "ray"),
            failure_config=ray.train.FailureConfig(max_failures=RESTARTS),
        ),
    )
    ended, marker = threading.Event(), folder / "progress"

    def watch() -> None:
        while not ended.wait(0.5):
            if marker.exists() and (done := marker.read_text()):
                progress(int(done), len(course.config.phases))

    # Only this thread calls Ray: another that did so during the shutdown after Ctrl-C would abort the program.
    watcher = in_background(watch)
    try:
        trainer.fit()
    finally:
        ended.set()
        watcher.result()
        if (folder / "mistake").exists():
            raise InputError((folder / "mistake").read_text(encoding="utf-8"))
