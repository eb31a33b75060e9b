"""Loads a file or a sharded checkpoint, with the library that wrote it."""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import Any

import torch

from . import pickles

# Where the pickle of torch.save's old format has its magic number.
OLD_TORCH_MAGIC = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"


def load_torch(path: Path) -> Any:
    return torch.load(path, map_location="cpu", pickle_module=pickles, weights_only=False)


def load_numpy(path: Path) -> Any:
    import numpy

    loaded = numpy.load(path)
    return loaded if isinstance(loaded, numpy.ndarray) else dict(loaded)


def load_archive(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = {name.rpartition("/")[2] for name in archive.namelist()}
    if "constants.pkl" in names:
        return torch.jit.load(str(path), map_location="cpu").state_dict()
    if "data.pkl" in names:
        return load_torch(path)
    if all(name.endswith(".npy") for name in names):
        return load_numpy(path)
    raise ValueError("it is an archive of an unknown kind")


def load_file(path: Path) -> Any:
    with path.open("rb") as file:
        head = file.read(32)
    if head.startswith(b"PK"):
        return load_archive(path)
    if head.startswith(b"\x93NUMPY"):
        return load_numpy(path)
    if head[8:9] == b"{":
        import safetensors.torch

        return safetensors.torch.load_file(path)
    if OLD_TORCH_MAGIC in head:
        return load_torch(path)
    if head.startswith(b"\x80"):
        with path.open("rb") as file:
            return pickles.load(file)
    raise ValueError("it is not of torch.save, safetensors, NumPy or pickle")


def load_dcp(folder: Path) -> Any:
    from torch.distributed import checkpoint

    reader = checkpoint.FileSystemReader(folder)
    tensors = {
        key: torch.zeros(each.size, dtype=each.properties.dtype)
        for key, each in reader.read_metadata().state_dict_metadata.items()
        if isinstance(each, checkpoint.TensorStorageMetadata)
    }
    checkpoint.load(tensors, storage_reader=reader)
    return tensors


def load_deepspeed(folder: Path) -> Any:
    states = sorted(folder.glob("*_model_states.pt"))
    if not states[0].name.startswith("zero_pp_rank"):
        return {path.stem: load_torch(path) for path in states}
    # At stage 3 the model's own tensors are empty, and the weights are in the optimizer's shards.
    from deepspeed.utils import zero_to_fp32

    weights = zero_to_fp32.get_fp32_state_dict_from_zero_checkpoint(folder.parent, folder.name)
    return {**load_torch(states[0]), "module": weights, "frozen_param_fragments": None}


def load(path: Path) -> Any:
    if not path.is_dir():
        return load_file(path)
    return load_dcp(path) if (path / ".metadata").exists() else load_deepspeed(path)
