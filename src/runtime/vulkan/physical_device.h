/* What a Vulkan physical device offers: its extensions, limits, memory and queues. */
#ifndef VS_RUNTIME_VULKAN_PHYSICAL_DEVICE_H
#define VS_RUNTIME_VULKAN_PHYSICAL_DEVICE_H

#include "runtime/vulkan/api.h"
#include "runtime/vulkan/dispatch.h"

/* On NVIDIA's driver, each queue adds about 45 ms to opening and closing a device. */
#define VS_MAX_QUEUES 4

typedef enum vs_extension {
    VS_EXTENSION_PORTABILITY,
    VS_EXTENSION_MEMORY_FD,
    VS_EXTENSION_SEMAPHORE_FD,
    VS_EXTENSION_BUDGET,
    VS_EXTENSION_NVIDIA_MATRICES,
    VS_EXTENSION_MATRICES,
    VS_EXTENSION_FULL_SUBGROUPS,
    VS_EXTENSION_DOT_PRODUCTS,
    /* The rest only add properties to query, and are never enabled. */
    VS_EXTENSION_FIRST_QUERY_ONLY,
    VS_EXTENSION_BUFFER_LIMIT = VS_EXTENSION_FIRST_QUERY_ONLY,
    VS_EXTENSION_NVIDIA_UNITS,
    VS_EXTENSION_AMD_UNITS,
    VS_EXTENSION_COUNT,
} vs_extension;

typedef struct vs_physical_device {
    VkPhysicalDevice handle;
    VkDriverId driver;
    bool has[VS_EXTENSION_COUNT];
    vs_vulkan_limits limits;
    vs_budget budget;
    VkPhysicalDeviceMemoryProperties memory;
    uint32_t heap; /* The heap that device-local buffers come from. */
    uint32_t family, queue_count;
    uint32_t tick_bits; /* Valid bits in a timestamp; 0 if the device has no timestamps. */
    double tick_nanoseconds;
    /* Bytes of addresses that sparse buffers may take in all. 0 unless the device can leave parts
     * of a buffer unbound and bind memory to two buffers, on the queues that Voisin uses. */
    uint64_t sparse_bytes;
    bool exports_dedicated, exports_pooled, exports_semaphores;
} vs_physical_device;

/* What every buffer can be used for. */
#define VS_BUFFER_USAGE                                                                            \
    (VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |                         \
     VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT |                    \
     VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT)

/* Fills `physical` and `info`, whose name and ordinal are already set. Fails if the device is
 * unusable. */
voisin_status vs_physical_device_query(voisin_device_info *info, vs_physical_device *physical);

/* Creates a logical device, with the queues, features and extensions that the query found. */
VkResult vs_physical_device_open(const vs_physical_device *physical, VkDevice *out);

/* The first memory type in the bit mask `allowed` that has the `wanted` properties, or -1. Vulkan
 * lists a type before any type with more properties, so the first is the closest match. */
int vs_physical_device_memory_type(const vs_physical_device *physical, uint32_t allowed,
                                   VkMemoryPropertyFlags wanted);

#endif
