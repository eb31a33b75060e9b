"""What a group says of its NCCL or Gloo, to those who ask for the backend of a device."""

from __future__ import annotations

from datetime import timedelta
from types import SimpleNamespace
from typing import Any

import torch.distributed as dist

from .. import hub

KINDS = {"gloo": "ProcessGroupGloo", "nccl": "ProcessGroupNCCL"}


class Backend:
    supports_splitting = True
    supports_time_estimate = False

    def __init__(self, group: Any, name: str, timeout: timedelta) -> None:
        self.group, self.kind = group, getattr(dist, KINDS.get(name, ""), Backend)
        self.options = SimpleNamespace(backend=name, _timeout=timeout)
        self.supports_coalescing = name == "nccl"

    # torch decides by isinstance what a backend can do.
    __class__ = property(lambda self: self.kind)

    uid = property(lambda self: self.group.own_name)

    def __getattr__(self, name: str) -> Any:
        """Its rank, size and collectives are those of its group."""
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.group, name)

    def name(self) -> str:
        return str(self.options.backend)

    def set_timeout(self, timeout: timedelta) -> None:
        self.options._timeout = timeout

    def supports_tensor_alloc(self, device: Any) -> bool:
        return False

    @property
    def supports_shrinking(self) -> bool:
        if self.name() == "nccl":
            raise hub.Refused("shrink_group is not supported")
        return False

    def do_nothing(self, *_: Any) -> None:
        """There is no connection to make, or to give more time."""

    _get_backend_name = name
    _set_default_timeout = set_timeout
    eager_connect_single_device = perform_nocolor_split = do_nothing
    _add_ephemeral_timeout = _group_start = _group_end = do_nothing
