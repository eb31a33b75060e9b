"""A process group that has the name, the devices and the backends that the job asked for."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from .backend import Backend
from .collectives import Collectives
from .work import Channel

# C++ holds a Python group without keeping it alive.
_kept: list[Group] = []


class Group(Collectives):
    def __init__(
        self, channel: Channel, index: int, backends: dict[str, str], store: Any, timeout: timedelta
    ) -> None:
        """`backends` has a name for each type of device."""
        super().__init__(channel, index, "nccl" in backends.values())
        by_name = {name: Backend(self, name, timeout) for name in backends.values()}
        self.backends = {device: by_name[name] for device, name in backends.items()}
        self.default_backend = by_name["nccl" if self.is_nccl else next(iter(by_name))]
        self.store, self.splits = store, 0
        self.own_name, self.description = channel.name, "undefined"
        _kept.append(self)

    def name(self) -> str:
        return self.default_backend.name()

    # For C++, where DDP would take a group named "gloo" for torch's own class.
    def getBackendName(self) -> str:
        return "derail"

    def getGroupName(self) -> str:
        return self.own_name

    def setGroupName(self, name: str) -> None:
        self.own_name = name

    def getGroupDesc(self) -> str:
        return self.description

    def setGroupDesc(self, description: str) -> None:
        self.description = description

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device(device) for device in self.backends]

    def get_backend(self, device: torch.device) -> Backend:
        # Under a call of torch, a tensor of the stand-in for a GPU says that it is on the CPU.
        if device.type not in self.backends and device.type != "cpu":
            raise RuntimeError(f"No backend type associated with device type {device.type}")
        return self.backends.get(device.type, self.default_backend)

    def get_group_store(self) -> Any:
        return self.store

    def time_limit(self) -> timedelta:
        return self.default_backend.options._timeout  # type: ignore[no-any-return]

    def set_timeout(self, timeout: timedelta) -> None:
        for backend in self.backends.values():
            backend.set_timeout(timeout)

    def split_group(
        self,
        ranks: list[int],
        timeout: timedelta | None = None,
        opts: Any = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: list[torch.device] | None = None,
    ) -> Group | None:
        """All of this group call it. `ranks` are numbered within this group."""
        self.splits += 1
        if self.index not in ranks:
            return None
        # Its members need not agree on `group_name`.
        name = f"{self.own_name}:split:{self.splits}"
        devices = [device.type for device in device_types or self._device_types]
        group = Group(
            Channel(
                f"{self.channel.name}:split:{self.splits}",
                [self.channel.ranks[each] for each in ranks],
            ),
            ranks.index(self.index),
            {device: self.backends[device].name() for device in devices},
            dist.PrefixStore(f"{name}:{ranks}/", self.store),
            timeout or self.time_limit(),
        )
        group.own_name = group_name or name
        group.description = group_desc or f"{self.description}:split:{self.splits - 1}"
        return group

    def _get_sequence_number_for_group(self) -> int:
        return self.channel.posted

    def _set_sequence_number_for_group(self) -> None:
        pass

    def _has_hooks(self) -> bool:
        return False

    _get_backend = get_backend
    _get_backend_name = name
    group_name = property(lambda self: self.own_name)
    group_desc = property(lambda self: self.description)
