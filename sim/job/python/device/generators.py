"""Each GPU's random generator, which is apart from the CPU's.

Its state is a seed and an offset, as CUDA's is, since DTensor and others compute with that. A draw
borrows the CPU's generator, seeded from both.
"""

from __future__ import annotations

import hashlib
import random
import struct
from collections.abc import Sequence
from typing import Any, Callable

import torch

from ..patches import Patch, constant
from .count import gpus
from .placement import gpu_named

STATE = struct.Struct("<Qq")
# CUDA's offsets are multiples of 4. One that is computed from a shard's start must not meet the
# offset of a later draw.
OFFSET_OF_DRAW = 1 << 32
# The functions that may draw, by name, less an underscore at either end.
DRAWS = {
    *("rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like", "random"),
    *("bernoulli", "binomial", "cauchy", "exponential", "geometric", "log_normal", "multinomial"),
    *("normal", "poisson", "sample_dirichlet", "standard_gamma", "uniform", "kaiming_uniform"),
    *("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_dropout"),
    *("feature_alpha_dropout", "native_dropout", "rrelu", "gumbel_softmax", "trunc_normal"),
    *("scaled_dot_product_attention", "multi_head_attention_forward"),
    *("lstm", "gru", "rnn_tanh", "rnn_relu", "fractional_max_pool2d", "fractional_max_pool3d"),
}


class DefaultGenerator:
    def __init__(self, gpu: int) -> None:
        self.device = torch.device("cuda", gpu)
        self.key, self.offset = 0, 0
        self.is_drawing = False

    def change(self, key: int, offset: int) -> DefaultGenerator:
        self.key, self.offset = key % 2**64, offset
        # DTensor gives each shard its own offset in the middle of a call.
        if self.is_drawing:
            self.seed_cpu()
        return self

    def seed_cpu(self) -> None:
        mixed = hashlib.sha1(STATE.pack(self.key, self.offset), usedforsecurity=False).digest()
        torch.default_generator.manual_seed(int.from_bytes(mixed[:7], "little"))

    def draw(self, call: Callable[[], Any]) -> Any:
        cpu = torch.default_generator
        state_of_cpu, before, self.is_drawing = cpu.get_state(), self.offset, True
        self.seed_cpu()
        unused = cpu.get_state()
        try:
            return call()
        finally:
            # Dropout draws nothing in an evaluation, or at a rate of 0.
            if self.offset == before and not torch.equal(unused, cpu.get_state()):
                self.offset = (before + OFFSET_OF_DRAW) % 2**62
            self.is_drawing = False
            cpu.set_state(state_of_cpu)

    def manual_seed(self, seed: int) -> DefaultGenerator:
        return self.change(seed, 0)

    def seed(self) -> int:
        return self.manual_seed(random.SystemRandom().getrandbits(53)).key

    def initial_seed(self) -> int:
        return self.key

    def get_offset(self) -> int:
        return self.offset

    def set_offset(self, offset: int) -> DefaultGenerator:
        return self.change(self.key, offset)

    def get_state(self) -> torch.Tensor:
        return torch.frombuffer(bytearray(STATE.pack(self.key, self.offset)), dtype=torch.uint8)

    def set_state(self, state: torch.Tensor) -> DefaultGenerator:
        if state.dtype != torch.uint8 or not state.is_cpu:
            raise TypeError("RNG state must be a torch.ByteTensor")
        if state.numel() != STATE.size:
            raise RuntimeError("RNG state is wrong size")
        return self.change(*STATE.unpack(bytes(state.tolist())))


class DefaultGenerators(Sequence[DefaultGenerator]):
    """A server makes it, and only a rank knows how many GPUs there are."""

    def __init__(self) -> None:
        self.made: dict[int, DefaultGenerator] = {}

    def __len__(self) -> int:
        return gpus()

    def __getitem__(self, gpu: Any) -> Any:
        return self.of(tuple(range(len(self)))[gpu])

    def of(self, gpu: int) -> DefaultGenerator:
        if gpu not in self.made:
            self.made[gpu] = DefaultGenerator(gpu)
        return self.made[gpu]


default_generators = DefaultGenerators()


class GeneratorOfGpu(torch.Generator):
    """One that the job makes for itself. Its draws owe nothing to the default ones."""

    device = torch.device("cuda")


def with_gpus(original: Any) -> Any:
    """It must stay a class, for isinstance and for annotations."""

    class Chooser(type(original)):  # type: ignore[misc]
        def __call__(cls, device: Any = "cpu") -> Any:
            if cls is not stand_in:
                return super().__call__(device)
            if (gpu := gpu_named(device)) is None:
                return original(device)
            generator = GeneratorOfGpu("cpu")
            generator.device = torch.device("cuda", gpu)
            return generator

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, (original, DefaultGenerator))

    stand_in = Chooser(original.__name__, (original,), {"__module__": original.__module__})
    return stand_in


PATCHES = [
    Patch("torch.cuda:default_generators", constant(default_generators)),
    Patch("torch:Generator", with_gpus),
]
