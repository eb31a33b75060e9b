"""Answers an order to read files. sim/job/saved_files.cc reads the answer."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

import torch

from ..observe.callers import is_a
from ..observe.parts import whole
from ..observe.sketch import Note
from ..tensors import digest, local
from . import formats

MOST_NESTING = 64
MOST_TENSORS = 100_000
# How a pickled module or DTensor holds its tensors. They are no part of a name.
CONTAINERS = {"_modules", "_parameters", "_buffers", "_local_tensor"}
MODEL_KEYS = {"model", "module", "net", "state_dict", "model_state", "model_state_dict", "adapter"}


def leaves_of(value: Any, path: tuple[str, ...], seen: set[int]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.Tensor):
        yield ".".join(path), value
    elif is_a(value, "numpy", "ndarray"):
        if value.dtype.kind in "fiu":
            yield ".".join(path), torch.from_numpy(value.copy())
    elif isinstance(value, (Mapping, list, tuple)) and id(value) not in seen:
        if len(path) > MOST_NESTING:
            raise ValueError(f"it is nested more than {MOST_NESTING} deep")
        seen.add(id(value))
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves_of(item, path if key in CONTAINERS else (*path, str(key)), seen)


def has_empty_model(loaded: Any) -> bool:
    def is_empty(value: Any) -> bool:
        return type(value).__name__ in ("dict", "OrderedDict") and not value

    if not isinstance(loaded, Mapping):
        return False
    return is_empty(loaded) or any(is_empty(loaded.get(key)) for key in MODEL_KEYS)


def describe(path: Path) -> tuple[dict[str, Any], bytes]:
    note = Note()
    try:
        loaded = formats.load(path)
        with torch._C.DisableTorchFunction():
            for key, tensor in leaves_of(loaded, (), set()):
                if len(note.sketches) == MOST_TENSORS:
                    raise ValueError(f"it has more than {MOST_TENSORS} tensors")
                values = local(tensor.dequantize() if tensor.is_quantized else tensor)
                fields = {"shape": list(tensor.shape), "float": tensor.is_floating_point()}
                note.add("saved", key, whole(values), digest=digest([values]), **fields)
    except Exception as error:
        return {"error": str(error).partition("\n")[0] or type(error).__name__}, b""
    head = {"tensors": note.sketches, "empty_model": has_empty_model(loaded)}
    return head, bytes(note.payload)


def answer(connection: socket.socket, paths: list[str]) -> NoReturn:
    """This process's id; then for each path a line of JSON, and the bytes of its sketches."""
    try:
        # What a library writes meanwhile must not count as a trace of the server's imports.
        os.setpgid(0, 0)
        silence = os.open(os.devnull, os.O_WRONLY)
        os.dup2(silence, 1)
        os.dup2(silence, 2)
        connection.sendall(f"{os.getpid()}\n".encode())
        connection.recv(1)
        for path in paths:
            head, payload = describe(Path(path))
            connection.sendall(json.dumps(head).encode() + b"\n" + payload)
        connection.shutdown(socket.SHUT_RDWR)
    finally:
        os._exit(0)
