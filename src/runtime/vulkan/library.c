#include "runtime/vulkan/library.h"

#include <dlfcn.h>

#include "base/checked.h"

static const char *const names[] = {
#ifdef __APPLE__
    /* The loader, and then MoltenVK alone. dlopen looks in neither package folder by itself. */
    "libvulkan.1.dylib",
    "/usr/local/lib/libvulkan.1.dylib",
    "/opt/homebrew/lib/libvulkan.1.dylib",
    "vulkan.framework/vulkan",
    "libMoltenVK.dylib",
    "/usr/local/lib/libMoltenVK.dylib",
    "/opt/homebrew/lib/libMoltenVK.dylib",
    "MoltenVK.framework/MoltenVK",
#else
    "libvulkan.so.1",
#endif
};

void *vs_vulkan_library(int mode)
{
    void *library = NULL;
    for (size_t i = 0; i < VS_COUNT(names) && !library; i++)
        library = dlopen(names[i], mode);
    return library;
}
