"""A pickle_module for torch.load that builds tensors, arrays and containers, and nothing else.

A checkpoint often holds objects of the script's own classes, which only the running script has.
Each becomes a StandIn that keeps what it was given, so the tensors within it are still found.
"""

from __future__ import annotations

import pickle
from typing import Any

BUILT = {
    "_codecs": {"encode"},
    "builtins": {"bytearray", "complex", "dict", "frozenset", "list", "set", "slice", "tuple"},
    "collections": {"OrderedDict"},
    "numpy": {"dtype", "ndarray"},
    **{f"numpy.{core}.multiarray": {"_reconstruct", "scalar"} for core in ("core", "_core")},
    **{f"numpy.{core}.numeric": {"_frombuffer"} for core in ("core", "_core")},
    "torch.serialization": {"_get_layout"},
    "torch.storage": {"_load_from_bytes"},
    "torch._utils": {
        *("_rebuild_parameter", "_rebuild_qtensor", "_rebuild_sparse_tensor"),
        *("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3"),
    },
}


class StandIn(dict[Any, Any]):
    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        made = super().__new__(cls)
        made.update(enumerate(args), **kwargs)
        return made

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return StandIn(*args, **kwargs)

    def __setstate__(self, state: Any) -> None:
        self.update(state if isinstance(state, dict) else {"state": state})

    def append(self, item: Any) -> None:
        self[len(self)] = item

    def extend(self, items: Any) -> None:
        for item in items:
            self.append(item)


def of_subclass(rebuild: Any, _: Any, args: Any, state: Any) -> Any:
    """A DTensor has its values in its state, and other subclasses in themselves."""
    return state if rebuild is StandIn else rebuild(*args)


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name == "_rebuild_from_type_v2":
            return of_subclass
        if name == "_rebuild_parameter_with_state":
            return lambda data, *_: data
        module = "builtins" if module == "__builtin__" else module
        if name in BUILT.get(module, ()):
            return super().find_class(module, name)
        if module == "torch" and name.isidentifier():
            # A type of elements or of storages, and no function.
            found = super().find_class(module, name)
            if not callable(found) or name.endswith("Storage") or name == "Size":
                return found
        return StandIn


def load(file: Any, **options: Any) -> Any:
    return Unpickler(file, **options).load()
