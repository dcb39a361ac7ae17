"""Rollout actors. Each has its own model, under vLLM or transformers, and plays sessions for one trainer."""

import tempfile
from pathlib import Path
from typing import Any

import ray
import torch

from addictsim.simulators.llm.config import Backend
from addictsim.simulators.llm.network import Network
from addictsim.simulators.llm.simulator import LlmSimulator
from addictsim.training.lessons import Course, Lesson
from addictsim.training.loop import Actor
from addictsim.training.rollouts import Group, Pending, roll_out

RESTARTS = 3


class RolloutActor:
    """It keeps nothing that a call does not bring, so Ray can restart it and repeat the call."""

    def __init__(self, course: Course, backend: Backend, threads: int) -> None:
        torch.set_num_threads(threads)
        self._course, self._simulator = (
            course,
            LlmSimulator.open(course.config, course.basis, course.fast, None, backend),
        )

    def roll_out(self, adapter: dict[str, bytes], lesson: Lesson, own: list[int]) -> list[Group]:
        # The adapter comes through Ray's object store, so trainers and actors need share no disk.
        with tempfile.TemporaryDirectory() as folder:
            for name, content in adapter.items():
                (Path(folder) / name).write_bytes(content)
            self._simulator.engine.load_adapter(Path(folder))
            return roll_out(self._simulator, self._course, lesson, own)


def start_actor(course: Course, backend: Backend, bundle: dict[str, float], threads: int) -> Actor:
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
        .remote(course, backend, threads)
    )

    def ask(network: Network, lesson: Lesson, own: list[int]) -> Pending:
        with tempfile.TemporaryDirectory() as folder:
            network.save_adapter(Path(folder), network.adapter_weights())
            adapter = {file.name: file.read_bytes() for file in Path(folder).iterdir()}
        result = handle.roll_out.remote(adapter, lesson, own)
        return lambda: ray.get(result)

    return ask
