"""All that derail changes in other people's code, and the private names that it relies on there."""

from __future__ import annotations

from . import clock
from .adapters import ADAPTERS
from .c10d import distributed
from .device import (
    attention,
    autocast,
    errors,
    generators,
    kernels,
    mode,
    one_gpu,
    placement,
    runtime,
    storages,
    streams,
    triton_kernels,
)
from .observe import (
    draws,
    folders,
    forms,
    fused,
    gradients,
    loaders,
    loss_scale,
    restores,
    samples,
    snapshots,
    steps,
)
from .patches import Patch, attribute
from .start import endings, guard, host, probe

PRIVATE_NAMES = [
    Patch("atexit:_run_exitfuncs"),
    Patch("runpy:_run_module_as_main"),
    Patch("threading:_shutdown"),
    Patch("weakref:finalize._registry"),
    Patch("torch:_C.DisableTorchFunction"),
    Patch("torch:_C._DisableAutocast"),
    Patch("torch:Tensor._version"),
    Patch("torch.distributed.tensor:DTensor._local_tensor"),
    Patch("torch.distributed.tensor:DTensor.placements"),
    attribute("torch.nn:Module._buffers"),
    attribute("torch.nn:Module._modules"),
    attribute("torch.nn:Module._non_persistent_buffers_set"),
    attribute("torch.nn:Module._parameters"),
    Patch("torch.nn.modules.batchnorm:_BatchNorm"),
    Patch("torch.nn.modules.dropout:_DropoutNd"),
    Patch("torch:_C._is_fwd_grad_enabled"),
    Patch("torch.utils._pytree:SUPPORTED_NODES"),
]

# By the occasion on which they are applied.
TABLE: dict[str, list[Patch]] = {
    "every job": [
        *PRIVATE_NAMES,
        *clock.PATCHES,
        *host.PATCHES,
        *distributed.PATCHES,
        *steps.PATCHES,
        *fused.PATCHES,
        *loaders.PATCHES,
        *restores.PATCHES,
        *folders.PATCHES,
        *guard.PATCHES,
        *(patch for adapter in ADAPTERS for patch in adapter.patches),
    ],
    "a child of a rank": [
        *clock.PATCHES,
        *host.PATCHES,
        *guard.PATCHES,
        *(patch for adapter in ADAPTERS for patch in adapter.patches),
    ],
    "a rank that the job starts": endings.PATCHES,
    "on several machines": host.ON_SEVERAL_MACHINES,
    "the probe": probe.PATCHES,
    "on the CPU": [
        *placement.PATCHES,
        *runtime.PATCHES,
        *streams.PATCHES,
        *generators.PATCHES,
        *storages.PATCHES,
        *autocast.PATCHES,
        *kernels.PATCHES,
        *errors.PATCHES,
        *attention.PATCHES,
        *triton_kernels.PATCHES,
        *mode.PATCHES,
        *(patch for adapter in ADAPTERS for patch in adapter.patches_on_cpu),
    ],
    "on a GPU": one_gpu.PATCHES,
    "gradients check": [*gradients.PATCHES, *draws.PATCHES, *loss_scale.PATCHES],
    "data check": samples.PATCHES,
    "outputs check": snapshots.PATCHES,
    "a form that is compared": forms.WITHOUT_DROPOUT,
    "a form without clipping": [
        *forms.WITHOUT_CLIPPING,
        *(patch for adapter in ADAPTERS for patch in adapter.patches_without_clipping),
    ],
    "a form without accumulation": [
        *forms.MERGED,
        *(patch for adapter in ADAPTERS for patch in adapter.patches_without_accumulation),
    ],
}
