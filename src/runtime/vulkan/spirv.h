/* The rule for which of a module's SPIR-V images a kernel runs from. Listing a device and loading a
 * module both use it, so they always agree. */
#ifndef VS_RUNTIME_VULKAN_SPIRV_H
#define VS_RUNTIME_VULKAN_SPIRV_H

#include "runtime/vulkan/dispatch.h"

/* Finds the first image that has an entry point of the kernel's name, and that a device with these
 * limits can run. If there is none, an optional kernel gets NULL, and any other kernel fails with
 * the reason. */
voisin_status vs_spirv_choose(const voisin_module_params *module, const voisin_kernel *kernel,
                              const voisin_device_info *device, const vs_vulkan_limits *limits,
                              const voisin_image **out);

/* Vulkan requires them of a shader that uses cooperative matrices. */
bool vs_spirv_needs_full_subgroups(const voisin_image *image);

#endif
