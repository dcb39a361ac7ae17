"""The training loop on Ray Train's workers, fed by Ray Data."""

import logging
import secrets
from collections.abc import Iterable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path
from threading import Thread

import ray
import ray.train
import torch
from ray.train.torch import TorchTrainer

from addictsim.basics import InputError, Progress
from addictsim.distributed.actors import RESTARTS, start_actor
from addictsim.distributed.cluster import node_resources, on_loopback, require
from addictsim.distributed.data import dataset_of, objects_of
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
    folder: Path
    bundle: dict[str, float]
    threads: int

    def __call__(self) -> None:
        torch.set_num_threads(self.threads)
        join_process_group(self.folder, self.resources.gpu)
        backend = self.resources.rollout_backend
        try:
            actor = None if backend == "inline" else start_actor(self.course, backend, self.bundle, self.threads)
            lessons = objects_of(ray.train.get_dataset_shard("lessons"))
            run_lessons(Trainer(self.course, self.resources, self.reward), lessons, self.folder, actor, self._mark)
        except InputError as error:
            # Returning, not raising, keeps Ray Train from retrying a mistake.
            (self.folder / "mistake").write_text(str(error), encoding="utf-8")

    def _mark(self, done: int, _total: int) -> None:
        (self.folder / "progress").write_text(str(done))


def train_on_ray(
    course: Course,
    lessons: Iterable[Lesson],
    resources: Resources,
    reward: Reward | None,
    folder: Path,
    progress: Progress,
) -> None:
    """As `run_lessons`. Workers that die are restarted from the checkpoint in `folder`, which they must all see."""
    processes = resources.workers * (1 if resources.rollout_backend == "inline" else 2)
    nodes = [node.get("CPU", 0) for node in node_resources()]
    # Half a CPU each leaves room for Ray Data on a small machine. The threads below are what really share the cores.
    bundle = {"CPU": 0.5} | ({"GPU": 1.0} if resources.gpu else {})
    require([bundle] * processes, "Training")
    threads = max(1, int(min(sum(nodes) // processes, max(nodes), 32)))
    for stale in ("mistake", "progress"):
        (folder / stale).unlink(missing_ok=True)
    logging.getLogger("ray.train").setLevel(logging.ERROR)
    trainer = TorchTrainer(
        _Job(course, resources, reward, folder, bundle, threads).__call__,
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
    fitted = _in_background(trainer)
    while wait([fitted], timeout=0.5).not_done:
        marker = folder / "progress"
        if marker.exists() and (done := marker.read_text()):
            progress(int(done), len(course.config.phases))
    if (folder / "mistake").exists():
        raise InputError((folder / "mistake").read_text(encoding="utf-8"))
    fitted.result()


def _in_background(trainer: TorchTrainer) -> Future[object]:
    """Off the main thread Ray Train leaves Ctrl-C alone. Its own handler would end the program with success."""
    future: Future[object] = Future()

    def fit() -> None:
        try:
            future.set_result(trainer.fit())
        except Exception as error:
            future.set_exception(error)

    Thread(target=fit, daemon=True).start()
    return future
