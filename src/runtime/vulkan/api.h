/* Vulkan's functions, looked up at run time so that Voisin does not link to Vulkan. */
#ifndef VS_RUNTIME_VULKAN_API_H
#define VS_RUNTIME_VULKAN_API_H

#include <string.h>

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <voisin/status.h>

/* Headers before 1.3.255 lack this extension. Its enumerations have the values of NVIDIA's. */
#ifndef VK_KHR_cooperative_matrix
#define VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR                          \
    ((VkStructureType)1000506000)
#define VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR ((VkStructureType)1000506001)
typedef VkPhysicalDeviceCooperativeMatrixFeaturesNV VkPhysicalDeviceCooperativeMatrixFeaturesKHR;
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): Vulkan fixes the order */
typedef struct VkCooperativeMatrixPropertiesKHR {
    VkStructureType sType;
    void *pNext;
    uint32_t MSize, NSize, KSize;
    VkComponentTypeNV AType, BType, CType, ResultType;
    VkBool32 saturatingAccumulation;
    VkScopeNV scope;
} VkCooperativeMatrixPropertiesKHR;
typedef VkResult(VKAPI_PTR *PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)(
    VkPhysicalDevice, uint32_t *, VkCooperativeMatrixPropertiesKHR *);
#endif

/* Every function of Vulkan 1.2 that Voisin uses once it has an instance, without its "vk". */
#define VS_VULKAN_FUNCTIONS(X)                                                                     \
    X(EnumeratePhysicalDevices)                                                                    \
    X(EnumerateDeviceExtensionProperties)                                                          \
    X(GetPhysicalDeviceProperties2)                                                                \
    X(GetPhysicalDeviceFeatures2)                                                                  \
    X(GetPhysicalDeviceMemoryProperties2)                                                          \
    X(GetPhysicalDeviceQueueFamilyProperties)                                                      \
    X(GetPhysicalDeviceExternalBufferProperties)                                                   \
    X(GetPhysicalDeviceExternalSemaphoreProperties)                                                \
    X(CreateDevice)                                                                                \
    X(DestroyDevice)                                                                               \
    X(DeviceWaitIdle)                                                                              \
    X(GetDeviceQueue)                                                                              \
    X(QueueSubmit)                                                                                 \
    X(QueueBindSparse)                                                                             \
    X(AllocateMemory)                                                                              \
    X(FreeMemory)                                                                                  \
    X(MapMemory)                                                                                   \
    X(CreateBuffer)                                                                                \
    X(DestroyBuffer)                                                                               \
    X(GetBufferMemoryRequirements)                                                                 \
    X(BindBufferMemory)                                                                            \
    X(GetBufferDeviceAddress)                                                                      \
    X(CreateSemaphore)                                                                             \
    X(DestroySemaphore)                                                                            \
    X(GetSemaphoreCounterValue)                                                                    \
    X(WaitSemaphores)                                                                              \
    X(CreateQueryPool)                                                                             \
    X(DestroyQueryPool)                                                                            \
    X(GetQueryPoolResults)                                                                         \
    X(CreateShaderModule)                                                                          \
    X(DestroyShaderModule)                                                                         \
    X(CreatePipelineLayout)                                                                        \
    X(DestroyPipelineLayout)                                                                       \
    X(CreateComputePipelines)                                                                      \
    X(DestroyPipeline)                                                                             \
    X(CreateCommandPool)                                                                           \
    X(DestroyCommandPool)                                                                          \
    X(AllocateCommandBuffers)                                                                      \
    X(FreeCommandBuffers)                                                                          \
    X(BeginCommandBuffer)                                                                          \
    X(EndCommandBuffer)                                                                            \
    X(CmdPipelineBarrier)                                                                          \
    X(CmdBindPipeline)                                                                             \
    X(CmdPushConstants)                                                                            \
    X(CmdDispatch)                                                                                 \
    X(CmdDispatchIndirect)                                                                         \
    X(CmdCopyBuffer)                                                                               \
    X(CmdFillBuffer)                                                                               \
    X(CmdUpdateBuffer)                                                                             \
    X(CmdResetQueryPool)                                                                           \
    X(CmdWriteTimestamp)

/* The functions of extensions. Each is called only for a device that has its extension. */
#define VS_VULKAN_EXTENSION_FUNCTIONS(X)                                                           \
    X(GetMemoryFdKHR)                                                                              \
    X(GetSemaphoreFdKHR)                                                                           \
    X(GetPhysicalDeviceCooperativeMatrixPropertiesKHR)

#define VS_MAX_PHYSICAL_DEVICES 64

typedef struct vs_vulkan_api {
#define VS_VULKAN_FIELD(name) PFN_vk##name name;
    VS_VULKAN_FUNCTIONS(VS_VULKAN_FIELD)
    VS_VULKAN_EXTENSION_FUNCTIONS(VS_VULKAN_FIELD)
#undef VS_VULKAN_FIELD
    uint32_t physical_device_count;
    VkPhysicalDevice physical_devices[VS_MAX_PHYSICAL_DEVICES];
} vs_vulkan_api;

/* Filled by the first vs_vulkan_start that succeeds, and constant from then on. */
extern vs_vulkan_api vs_vk;

/* Creates the instance, unless that has been done. The instance is never destroyed, because a
 * driver may allow only a few in the life of a process. */
voisin_status vs_vulkan_start(void);

/* Whether Vulkan must not be called, because this process is a fork of the one that created the
 * instance, or is exiting. */
bool vs_vulkan_unusable(void);

/* Turns a result into a status: "vulkan:0: could not load kernels: VK_ERROR_UNKNOWN (-13)". */
voisin_status vs_vulkan_fail(const char *device, const char *doing, VkResult result);

/* Whether an extension of this name is among `extensions`. */
static inline bool vs_vulkan_lists(const VkExtensionProperties *extensions, uint32_t count,
                                   const char *name)
{
    while (count && strcmp(extensions[count - 1].extensionName, name) != 0)
        count--;
    return count > 0;
}

#endif
