/* Finding Vulkan's shared library. The audit does so in a build with no Vulkan back end too. */
#ifndef VS_RUNTIME_VULKAN_LIBRARY_H
#define VS_RUNTIME_VULKAN_LIBRARY_H

/* dlopen with this mode, of the first of the platform's names that it takes; or NULL. */
void *vs_vulkan_library(int mode);

#endif
