"""Data parallelism over torch.distributed. With no process group, each function does the obvious thing for one rank.

Only the adapter has gradients, a few megabytes, so one all-reduce a step does what DDP's buckets would, and ranks
need not run equal numbers of passes.
"""

import torch
import torch.distributed as distributed
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from addictsim.simulators.llm.network import Network


def own_share() -> slice:
    """This rank's part of any list that all ranks hold."""
    if not distributed.is_initialized():
        return slice(None)
    return slice(distributed.get_rank(), None, distributed.get_world_size())


def leads() -> bool:
    return not own_share().start


def add_up(tensors: list[Tensor]) -> None:
    """Replace each tensor with its sum over the ranks."""
    if distributed.is_initialized() and distributed.get_world_size() > 1:
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        distributed.all_reduce(flat)
        for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(total.view_as(tensor))


def shard(network: Network, device: torch.device) -> None:
    """Split the frozen weights of each block between the ranks (FSDP). Every rank keeps the whole adapter."""
    mesh = init_device_mesh(device.type, (distributed.get_world_size(),))
    adapter = set(network.trainable().values())
    blocks = network.model.get_base_model()._no_split_modules
    for module in list(network.modules()):
        if type(module).__name__ in blocks:
            fully_shard(module, mesh=mesh, ignored_params=adapter, reshard_after_forward=True)
    fully_shard(network, mesh=mesh, ignored_params=adapter)
    network.to(device)


def idle_passes(network: Network, passes: int) -> int:
    """How many more passes the busiest rank has. A sharded pass gathers weights from all ranks, so all must make it."""
    most = torch.tensor(passes, device=network.device)
    distributed.all_reduce(most, distributed.ReduceOp.MAX)
    return int(most) - passes
