/* The one rule for which SPIR-V image a kernel takes. Listing a device and loading a module share
 * it. */
#ifndef VS_RUNTIME_VULKAN_SPIRV_H
#define VS_RUNTIME_VULKAN_SPIRV_H

#include "runtime/vulkan/dispatch.h"

/* The first image with an entry point of the kernel's name that a device with these limits can run.
 * If there is none, an optional kernel gets NULL, and any other is a failure that says why. */
voisin_status vs_spirv_choose(const voisin_module_params *module, const voisin_kernel *kernel,
                              const voisin_device_info *device, const vs_vulkan_limits *limits,
                              const voisin_image **out);

#endif
