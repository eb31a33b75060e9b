"""What derail asks for, and the expressions for its model, its losses and its readings."""

from dataclasses import dataclass
from typing import Any, Optional

import torch.distributed as dist

Json = dict[str, Any]

# Settings that put stack.Stack in the place of the one layer. The plainest comes first.
MODELS = [
    "several-layers",
    "unused-parameters",
    "straddled-buckets",
    "tied-weights",
    "reused-layer",
    "frozen-layer",
]
LAYERS = range(5)
# Which of every four micro-batches leave a layer out. At any gas, some layer then misses the
# start of a window and some layer its end; at gas 1 and 2, some layer misses a whole window.
UNUSED_IN = {1: (1, 3), 2: (0, 2), 3: (2, 3), 4: (2,)}
ROWS = [3, 1, 7, 2, 3]
# Over Gloo, some DeepSpeed versions can run Muon at stage 3 only on matrices of one shape.
TRAINED_ROWS = [5, 1, 5, 5, 5]
TRAINED_COLUMNS = 9


def crossed(additions: list[list[str]], variants: list[list[str]]) -> list[list[str]]:
    return [[*addition, *variant] for variant in variants for addition in additions]


@dataclass(frozen=True)
class Case:
    gas: int
    managed: bool
    settings: list[str]
    ops: list[str]
    # For "train": the window of each backward, and the samples of that window which it takes.
    batches: Optional[list[Json]]

    @staticmethod
    def of(request: Json) -> "Case":
        keys = ["gas", "managed", "settings", "ops"]
        return Case(**{key: request[key] for key in keys}, batches=request.get("batches"))

    @property
    def backwards(self) -> int:
        return max(1, sum(op.startswith("backward") for op in self.ops))

    @property
    def stacked(self) -> bool:
        return self.batches is not None or any(model in self.settings for model in MODELS)

    @property
    def columns(self) -> int:
        """Of a stack. The spare one keeps its sizes from dividing evenly among the ranks."""
        return TRAINED_COLUMNS if self.batches else self.backwards * int(dist.get_world_size()) + 1

    @property
    def bucket_elements(self) -> int:
        """For straddled-buckets: two of the small layers fit, and the largest does not."""
        return 5 * self.columns + 1

    @property
    def model(self) -> str:
        if not self.stacked:
            return f"probe({self.backwards})"
        tied = ", tied=True" if "tied-weights" in self.settings else ""
        frozen = ", frozen=True" if "frozen-layer" in self.settings else ""
        rows = TRAINED_ROWS if self.batches else ROWS
        return f"Stack(columns={self.columns}, rows={rows}{tied}{frozen})"

    def layers(self, batch: int) -> list[int]:
        """Those that the micro-batch goes through, in order."""
        if "unused-parameters" in self.settings:
            return [layer for layer in LAYERS if batch % 4 not in UNUSED_IN.get(layer, ())]
        return [0, 1, 2, 1, 3, 4, 3] if "reused-layer" in self.settings else list(LAYERS)

    def uses(self, layer: int, batch: int) -> int:
        """How many gradients the micro-batch gives the layer's weight."""
        if "frozen-layer" in self.settings and layer == 2:
            return 0
        tied = "tied-weights" in self.settings and layer in (0, 4)
        return 2 if tied else self.layers(batch).count(layer)

    def loss(self, model: str, op: int) -> str:
        """The loss of the backward at index `op`."""
        batch = sum(earlier.startswith("backward") for earlier in self.ops[:op])
        if self.batches:
            window, samples = self.batches[batch]["window"], self.batches[batch]["samples"]
            return f"samples_loss({model}, device, window={window}, samples={samples})"
        if self.stacked:
            return f"one_hot_loss({model}, device, batch={batch}, layers={self.layers(batch)})"
        outputs = f"forward({model}, {batch})"
        return (
            f"overflowing({outputs}).sum()" if self.ops[op].endswith(":inf") else f"{outputs}.sum()"
        )

    def reading(self, weights: str) -> str:
        """`weights` is an expression for the whole weight of each layer."""
        if self.batches:
            return f"flattened({weights})"
        if self.stacked:
            return f"layer_counts({weights}, {self.backwards})"
        return f"applied({weights}[0])"

    def places(self, reading: Any) -> list[list[float]]:
        """A reading as counts that are all 1 once their micro-batch has been applied."""
        if not self.stacked:
            return list(reading)
        places: list[list[float]] = [[] for _ in range(self.backwards)]
        for layer in LAYERS:
            for batch, counts in enumerate(reading[layer]):
                if uses := self.uses(layer, batch):
                    places[batch] += [count / uses for count in counts]
                else:
                    # It must stay at 0. Added to a count that moves, any other value stands out.
                    places[batch] += [count + places[batch][0] for count in counts]
        return places
