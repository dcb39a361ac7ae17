"""How trainers on one machine find each other. Ray Train's controller imports this, so it imports no model code."""

import secrets
from dataclasses import dataclass
from pathlib import Path

import ray.train
import ray.train.collective
import torch
from ray.train.backend import Backend
from ray.train.torch import TorchConfig


class _NoRendezvous(Backend):
    share_cuda_visible_devices = True


@dataclass
class FileRendezvous(TorchConfig):
    """Torch's usual rendezvous listens on every interface and looks up host names. On one machine a file does."""

    @property
    def backend_cls(self) -> type[Backend]:
        """A backend that leaves the process group to `join_process_group`."""
        return _NoRendezvous


def join_process_group(folder: Path, gpu: bool) -> None:
    """Join the other trainers through a file in `folder`, unless Ray Train has already joined them."""
    context = ray.train.get_context()
    if context.get_world_size() > 1 and not torch.distributed.is_initialized():
        name = ray.train.collective.broadcast_from_rank_zero(f"rendezvous-{secrets.token_hex(8)}")
        torch.distributed.init_process_group(
            "nccl" if gpu else "gloo",
            (folder / name).as_uri(),
            rank=context.get_world_rank(),
            world_size=context.get_world_size(),
        )
