"""Mesa's software Vulkan device, for tests that run on it whichever device the others use."""

import os
from pathlib import Path

import pytest
from support import voisin


def on_lavapipe(**more):
    """An environment whose one Vulkan device is lavapipe, under the validation layer."""
    drivers = sorted(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))
    if not drivers:
        pytest.skip("lavapipe is not installed (mesa-vulkan-drivers)")
    environment = os.environ | {
        "VK_ICD_FILENAMES": os.pathsep.join(map(str, drivers)),
        "VK_DRIVER_FILES": os.pathsep.join(map(str, drivers)),
        "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
        "VK_LAYER_ENABLES": "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
    }
    if "no Vulkan back end" in voisin("doctor", env=environment).stdout:
        pytest.skip("this build has no Vulkan back end")
    return environment | more
