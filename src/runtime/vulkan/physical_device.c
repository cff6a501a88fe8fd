/* Asks a Vulkan physical device for its features, limits and queues, and opens it. */
#include "runtime/vulkan/physical_device.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/ascii.h"
#include "base/checked.h"
#include "base/float_mode.h"
#include "base/hardware.h"
#include "base/status.h"

#define PHYSICAL(type) .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##type

static const char *const extension_names[VS_EXTENSION_COUNT] = {
    [VS_EXTENSION_PORTABILITY] = "VK_KHR_portability_subset",
    [VS_EXTENSION_MEMORY_FD] = VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME,
    [VS_EXTENSION_SEMAPHORE_FD] = VK_KHR_EXTERNAL_SEMAPHORE_FD_EXTENSION_NAME,
    [VS_EXTENSION_BUDGET] = VK_EXT_MEMORY_BUDGET_EXTENSION_NAME,
    [VS_EXTENSION_NVIDIA_MATRICES] = VK_NV_COOPERATIVE_MATRIX_EXTENSION_NAME,
    [VS_EXTENSION_MATRICES] = "VK_KHR_cooperative_matrix",
    [VS_EXTENSION_FULL_SUBGROUPS] = VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME,
    [VS_EXTENSION_DOT_PRODUCTS] = VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME,
    [VS_EXTENSION_BUFFER_LIMIT] = VK_KHR_MAINTENANCE_4_EXTENSION_NAME,
    [VS_EXTENSION_NVIDIA_UNITS] = VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME,
    [VS_EXTENSION_AMD_UNITS] = VK_AMD_SHADER_CORE_PROPERTIES_EXTENSION_NAME,
};

/* The chain of structs that both queries features and enables them. */
typedef struct feature_chain {
    VkPhysicalDeviceFeatures2 v10;
    VkPhysicalDeviceVulkan11Features v11;
    VkPhysicalDeviceVulkan12Features v12;
    VkPhysicalDeviceCooperativeMatrixFeaturesNV nvidia_matrices;
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices;
    VkPhysicalDeviceSubgroupSizeControlFeatures subgroups;
    VkPhysicalDeviceShaderIntegerDotProductFeatures dot_products;
} feature_chain;

/* Where each of Voisin's features is in the chain. A feature that is listed twice needs both
 * flags. */
static const struct {
    uint32_t feature;
    size_t offset;
} feature_flags[] = {
    {VS_VULKAN_FLOAT16, offsetof(feature_chain, v12.shaderFloat16)},
    {VS_VULKAN_FLOAT64, offsetof(feature_chain, v10.features.shaderFloat64)},
    {VS_VULKAN_INT8, offsetof(feature_chain, v12.shaderInt8)},
    {VS_VULKAN_INT16, offsetof(feature_chain, v10.features.shaderInt16)},
    {VS_VULKAN_INT64, offsetof(feature_chain, v10.features.shaderInt64)},
    {VS_VULKAN_STORAGE8, offsetof(feature_chain, v12.storageBuffer8BitAccess)},
    {VS_VULKAN_STORAGE16, offsetof(feature_chain, v11.storageBuffer16BitAccess)},
    {VS_VULKAN_ATOMIC64, offsetof(feature_chain, v12.shaderBufferInt64Atomics)},
    {VS_VULKAN_MEMORY_MODEL, offsetof(feature_chain, v12.vulkanMemoryModel)},
    {VS_VULKAN_MEMORY_MODEL, offsetof(feature_chain, v12.vulkanMemoryModelDeviceScope)},
    {VS_VULKAN_NVIDIA_MATRICES, offsetof(feature_chain, nvidia_matrices.cooperativeMatrix)},
    {VS_VULKAN_MATRICES, offsetof(feature_chain, matrices.cooperativeMatrix)},
    {VS_VULKAN_MATRICES, offsetof(feature_chain, subgroups.computeFullSubgroups)},
    {VS_VULKAN_DOT_PRODUCTS, offsetof(feature_chain, dot_products.shaderIntegerDotProduct)},
};

static VkBool32 *flag_at(feature_chain *chain, size_t i)
{
    return (VkBool32 *)((char *)chain + feature_flags[i].offset);
}

/* Links the struct `more` into a chain, if the device has the extension that defines it. */
static void add_to_chain(void *chain, bool known, void *more)
{
    if (!known)
        return;
    ((VkBaseOutStructure *)more)->pNext = ((VkBaseOutStructure *)chain)->pNext;
    ((VkBaseOutStructure *)chain)->pNext = more;
}

static void link_features(const vs_physical_device *physical, feature_chain *chain)
{
    *chain = (feature_chain){
        .v10 = {PHYSICAL(FEATURES_2), .pNext = &chain->v11},
        .v11 = {PHYSICAL(VULKAN_1_1_FEATURES), .pNext = &chain->v12},
        .v12 = {PHYSICAL(VULKAN_1_2_FEATURES)},
        .nvidia_matrices = {PHYSICAL(COOPERATIVE_MATRIX_FEATURES_NV)},
        .matrices = {PHYSICAL(COOPERATIVE_MATRIX_FEATURES_KHR)},
        .subgroups = {PHYSICAL(SUBGROUP_SIZE_CONTROL_FEATURES)},
        .dot_products = {PHYSICAL(SHADER_INTEGER_DOT_PRODUCT_FEATURES)},
    };
    add_to_chain(chain, physical->has[VS_EXTENSION_NVIDIA_MATRICES], &chain->nvidia_matrices);
    add_to_chain(chain, physical->has[VS_EXTENSION_MATRICES], &chain->matrices);
    add_to_chain(chain, physical->has[VS_EXTENSION_FULL_SUBGROUPS], &chain->subgroups);
    add_to_chain(chain, physical->has[VS_EXTENSION_DOT_PRODUCTS], &chain->dot_products);
}

static VkResult find_extensions(vs_physical_device *physical)
{
    uint32_t count = 0;
    VkResult result =
        vs_vk.EnumerateDeviceExtensionProperties(physical->handle, NULL, &count, NULL);
    if (result < 0)
        return result;
    VkExtensionProperties *all = vs_calloc(count + 1, sizeof *all);
    if (!all)
        return VK_ERROR_OUT_OF_HOST_MEMORY;
    result = vs_vk.EnumerateDeviceExtensionProperties(physical->handle, NULL, &count, all);
    for (int i = 0; i < VS_EXTENSION_COUNT && result >= 0; i++)
        physical->has[i] = vs_vulkan_lists(all, count, extension_names[i]);
    free(all);
    return result < 0 ? result : VK_SUCCESS;
}

static bool multiplies_int8(const VkCooperativeMatrixPropertiesKHR *shape)
{
    return (int)shape->AType == VK_COMPONENT_TYPE_SINT8_NV && shape->BType == shape->AType &&
           (int)shape->CType == VK_COMPONENT_TYPE_SINT32_NV && shape->ResultType == shape->CType &&
           (int)shape->scope == VK_SCOPE_SUBGROUP_NV && !shape->saturatingAccumulation;
}

static bool divides(uint32_t part, uint32_t whole)
{
    return part >= 8 && whole % part == 0;
}

/* Takes the largest shape that tiles a subgroup's work in shaders/int8_product.glsl. */
static void find_int8_shape(vs_physical_device *physical)
{
    VkCooperativeMatrixPropertiesKHR shapes[128];
    uint32_t count = VS_COUNT(shapes), *best = physical->limits.int8_shape;
    for (uint32_t i = 0; i < count; i++)
        shapes[i] = (VkCooperativeMatrixPropertiesKHR){
            .sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
    if (!vs_vk.GetPhysicalDeviceCooperativeMatrixPropertiesKHR ||
        vs_vk.GetPhysicalDeviceCooperativeMatrixPropertiesKHR(physical->handle, &count, shapes) < 0)
        return;
    for (const VkCooperativeMatrixPropertiesKHR *at = shapes; at < shapes + count; at++)
        if (multiplies_int8(at) && divides(at->MSize, physical->limits.subgroup_size) &&
            divides(at->NSize, 16) && divides(at->KSize, 32) &&
            at->MSize * at->NSize * at->KSize > best[0] * best[1] * best[2])
            memcpy(best, (uint32_t[]){at->MSize, at->NSize, at->KSize}, 3 * sizeof *best);
}

/* Records the optional features. Returns the name of a required feature that the device lacks, or
 * NULL. */
static const char *find_features(vs_physical_device *physical)
{
    feature_chain chain;
    link_features(physical, &chain);
    vs_vk.GetPhysicalDeviceFeatures2(physical->handle, &chain.v10);
    uint32_t known = 0, lacking = 0;
    for (size_t i = 0; i < VS_COUNT(feature_flags); i++) {
        known |= feature_flags[i].feature;
        lacking |= *flag_at(&chain, i) ? 0 : feature_flags[i].feature;
    }
    physical->limits.features |= known & ~lacking;
    if (physical->limits.features & VS_VULKAN_MATRICES)
        find_int8_shape(physical);
    const VkPhysicalDeviceFeatures *core = &chain.v10.features;
    if (!core->sparseBinding || !core->sparseResidencyBuffer || !core->sparseResidencyAliased)
        physical->sparse_bytes = 0;
    return !chain.v12.bufferDeviceAddress ? "buffer device addresses"
           : !chain.v12.timelineSemaphore ? "timeline semaphores"
                                          : NULL;
}

static uint32_t subgroup_features(VkSubgroupFeatureFlags operations)
{
    return (operations & VK_SUBGROUP_FEATURE_VOTE_BIT ? VS_VULKAN_VOTE : 0) |
           (operations & VK_SUBGROUP_FEATURE_ARITHMETIC_BIT ? VS_VULKAN_ARITHMETIC : 0) |
           (operations & VK_SUBGROUP_FEATURE_BALLOT_BIT ? VS_VULKAN_BALLOT : 0) |
           (operations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT ? VS_VULKAN_SHUFFLE : 0);
}

static void find_properties(vs_physical_device *physical, voisin_device_info *info)
{
    VkPhysicalDeviceVulkan12Properties v12 = {PHYSICAL(VULKAN_1_2_PROPERTIES)};
    VkPhysicalDeviceVulkan11Properties v11 = {PHYSICAL(VULKAN_1_1_PROPERTIES), .pNext = &v12};
    VkPhysicalDeviceProperties2 all = {PHYSICAL(PROPERTIES_2), .pNext = &v11};
    VkPhysicalDeviceMaintenance4Properties buffers = {PHYSICAL(MAINTENANCE_4_PROPERTIES),
                                                      .maxBufferSize = UINT64_MAX};
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nv = {PHYSICAL(SHADER_SM_BUILTINS_PROPERTIES_NV)};
    VkPhysicalDeviceShaderCorePropertiesAMD amd = {PHYSICAL(SHADER_CORE_PROPERTIES_AMD)};
    VkPhysicalDeviceShaderIntegerDotProductProperties dots = {
        PHYSICAL(SHADER_INTEGER_DOT_PRODUCT_PROPERTIES)};
    add_to_chain(&all, physical->has[VS_EXTENSION_DOT_PRODUCTS], &dots);
    add_to_chain(&all, physical->has[VS_EXTENSION_BUFFER_LIMIT], &buffers);
    add_to_chain(&all, physical->has[VS_EXTENSION_NVIDIA_UNITS], &nv);
    add_to_chain(&all, physical->has[VS_EXTENSION_AMD_UNITS], &amd);
    vs_vk.GetPhysicalDeviceProperties2(physical->handle, &all);

    const VkPhysicalDeviceLimits *limits = &all.properties.limits;
    uint64_t largest = VS_MIN(v11.maxMemoryAllocationSize, buffers.maxBufferSize);
    physical->driver = v12.driverID;
    physical->sparse_bytes = limits->sparseAddressSpaceSize;
    physical->tick_nanoseconds = limits->timestampPeriod;
    physical->limits = (vs_vulkan_limits){
        .features = subgroup_features(v11.subgroupSupportedOperations),
        .shared_bytes = limits->maxComputeSharedMemorySize,
        .invocations = limits->maxComputeWorkGroupInvocations,
        .subgroup_size = v11.subgroupSize,
        .fast_dot_products = dots.integerDotProduct4x8BitPackedSignedAccelerated,
        .allocations = limits->maxMemoryAllocationCount,
        /* Leaves space for the padding that may be needed to align a block. */
        .buffer_bytes = (VS_MIN(largest, VS_SIZE_LIMIT) / VS_ALIGNMENT - 1) * VS_ALIGNMENT,
    };
    memcpy(physical->limits.threads, limits->maxComputeWorkGroupSize,
           sizeof physical->limits.threads);
    memcpy(physical->limits.groups, limits->maxComputeWorkGroupCount,
           sizeof physical->limits.groups);

    memcpy(info->uuid, v11.deviceUUID, sizeof info->uuid);
    snprintf(info->driver, sizeof info->driver, "%.31s %.63s", v12.driverName, v12.driverInfo);
    info->units = info->software ? vs_core_count()
                                 : (int)(nv.shaderSMCount + amd.shaderEngineCount *
                                                                amd.shaderArraysPerEngineCount *
                                                                amd.computeUnitsPerShaderArray);
}

/* Sets the limits on work that keep a submission within the time allowed by the system's watchdog,
 * which resets a GPU that seems to hang.
 *
 * Given at least `unit_threads` threads, one multiprocessor does `unit_work` in a few tenths of a
 * second at worst. A GPU that does not report its multiprocessors is assumed to be a small one of
 * its kind. A software device is far slower but has no watchdog, so only the passes of its loops
 * need to be short.
 *
 * Lavapipe silently ends an invocation after 65,535 loop iterations. On other devices, the limit on
 * iterations keeps one slow thread within the watchdog's time. */
static void find_budget(vs_physical_device *physical, const voisin_device_info *info)
{
    const int64_t unit_work = 1 << 28, unit_threads = 128, core_work = 1 << 23;
    int64_t units = info->units ? info->units : info->integrated ? 2 : 16;
    int64_t iterations =
        info->software || physical->driver == VK_DRIVER_ID_MESA_LLVMPIPE ? 56000 : 1 << 19;
    physical->budget =
        (vs_budget){units * unit_work, units * unit_work, iterations, units * unit_threads};
    if (info->software)
        physical->budget =
            (vs_budget){16 * unit_work, VS_MIN(units * core_work, 16 * unit_work), iterations, 32};
}

/* Prefers a queue family that has compute but no graphics. Its work does not queue behind the
 * desktop's rendering, or the host program's. */
static void find_queues(vs_physical_device *physical)
{
    VkQueueFamilyProperties families[32];
    uint32_t count = VS_COUNT(families);
    vs_vk.GetPhysicalDeviceQueueFamilyProperties(physical->handle, &count, families);
    for (uint32_t i = 0; i < count; i++) {
        VkQueueFlags flags = families[i].queueFlags;
        if (!(flags & VK_QUEUE_COMPUTE_BIT) ||
            (physical->queue_count && flags & VK_QUEUE_GRAPHICS_BIT))
            continue;
        physical->family = i;
        physical->queue_count = VS_MIN(families[i].queueCount, VS_MAX_QUEUES);
        physical->tick_bits = families[i].timestampValidBits;
        if (!(flags & VK_QUEUE_GRAPHICS_BIT))
            break;
    }
    if (!physical->queue_count ||
        !(families[physical->family].queueFlags & VK_QUEUE_SPARSE_BINDING_BIT))
        physical->sparse_bytes = 0;
}

static void find_exports(vs_physical_device *physical)
{
    VkPhysicalDeviceExternalBufferInfo buffer = {
        PHYSICAL(EXTERNAL_BUFFER_INFO), .usage = VS_BUFFER_USAGE,
        .handleType = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT};
    VkExternalBufferProperties memory = {.sType = VK_STRUCTURE_TYPE_EXTERNAL_BUFFER_PROPERTIES};
    if (physical->has[VS_EXTENSION_MEMORY_FD])
        vs_vk.GetPhysicalDeviceExternalBufferProperties(physical->handle, &buffer, &memory);
    VkExternalMemoryFeatureFlags can = memory.externalMemoryProperties.externalMemoryFeatures;
    physical->exports_dedicated = can & VK_EXTERNAL_MEMORY_FEATURE_EXPORTABLE_BIT;
    physical->exports_pooled =
        physical->exports_dedicated && !(can & VK_EXTERNAL_MEMORY_FEATURE_DEDICATED_ONLY_BIT);

    VkSemaphoreTypeCreateInfo timeline = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                          .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    VkPhysicalDeviceExternalSemaphoreInfo semaphore = {
        PHYSICAL(EXTERNAL_SEMAPHORE_INFO), .pNext = &timeline,
        .handleType = VK_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD_BIT};
    VkExternalSemaphoreProperties shared = {.sType =
                                                VK_STRUCTURE_TYPE_EXTERNAL_SEMAPHORE_PROPERTIES};
    if (physical->has[VS_EXTENSION_SEMAPHORE_FD])
        vs_vk.GetPhysicalDeviceExternalSemaphoreProperties(physical->handle, &semaphore, &shared);
    physical->exports_semaphores =
        shared.externalSemaphoreFeatures & VK_EXTERNAL_SEMAPHORE_FEATURE_EXPORTABLE_BIT;
}

static voisin_status lower_limits(vs_physical_device *physical)
{
    const char *wanted = getenv("VOISIN_VULKAN_LIMITS");
    if (!wanted || !*wanted)
        return VOISIN_OK;
    if (!vs_ascii_equal(wanted, "minimum"))
        return vs_fail(VOISIN_ERROR_INVALID,
                       "VOISIN_VULKAN_LIMITS \"%.40s\" is not minimum, its only value", wanted);
    physical->limits = (vs_vulkan_limits){
        .shared_bytes = 16384,
        .invocations = 128,
        .threads = {128, 128, 64},
        .groups = {65535, 65535, 65535},
        .subgroup_size = physical->limits.subgroup_size,
        .allocations = 4096,
        .buffer_bytes = VS_MIN(physical->limits.buffer_bytes, (size_t)1 << 30),
    };
    for (int i = VS_EXTENSION_NVIDIA_MATRICES; i <= VS_EXTENSION_DOT_PRODUCTS; i++)
        physical->has[i] = false;
    physical->sparse_bytes = 0;
    physical->queue_count = VS_MIN(physical->queue_count, 1);
    return VOISIN_OK;
}

int vs_physical_device_memory_type(const vs_physical_device *physical, uint32_t allowed,
                                   VkMemoryPropertyFlags wanted)
{
    for (uint32_t i = 0; i < physical->memory.memoryTypeCount; i++)
        if (allowed >> i & 1 && (physical->memory.memoryTypes[i].propertyFlags & wanted) == wanted)
            return (int)i;
    return -1;
}

/* Fills in what a device of any Vulkan version can report. */
static void identify(vs_physical_device *physical, voisin_device_info *info)
{
    VkPhysicalDeviceProperties2 all = {PHYSICAL(PROPERTIES_2)};
    VkPhysicalDeviceMemoryProperties2 memory = {PHYSICAL(MEMORY_PROPERTIES_2)};
    vs_vk.GetPhysicalDeviceProperties2(physical->handle, &all);
    vs_vk.GetPhysicalDeviceMemoryProperties2(physical->handle, &memory);
    physical->memory = memory.memoryProperties;
    int local =
        vs_physical_device_memory_type(physical, UINT32_MAX, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
    physical->heap = physical->memory.memoryTypes[VS_MAX(local, 0)].heapIndex;

    uint32_t version = all.properties.apiVersion;
    snprintf(info->model, sizeof info->model, "%.127s", all.properties.deviceName);
    info->memory = physical->memory.memoryHeaps[physical->heap].size;
    info->vendor = all.properties.vendorID;
    info->api_version =
        (int)(1000 * VK_API_VERSION_MAJOR(version) + 10 * VK_API_VERSION_MINOR(version));
    info->software = all.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
    info->integrated = all.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
}

voisin_status vs_physical_device_query(voisin_device_info *info, vs_physical_device *physical)
{
    *physical = (vs_physical_device){.handle = vs_vk.physical_devices[info->ordinal]};
    identify(physical, info);
    const char *lacking = "Vulkan 1.2";
    if (info->api_version >= 1020) {
        VkResult result = find_extensions(physical);
        if (result != VK_SUCCESS)
            return vs_vulkan_fail(info->name, "describe the GPU", result);
        find_properties(physical, info);
        find_budget(physical, info);
        find_queues(physical);
        find_exports(physical);
        lacking = physical->queue_count ? find_features(physical) : "a compute queue";
    }
    if (lacking)
        return vs_fail(VOISIN_ERROR_UNAVAILABLE,
                       "%s (%s): its driver lacks %s. Update the driver, or use another device",
                       info->name, info->model, lacking);
    return lower_limits(physical);
}

VkResult vs_physical_device_open(const vs_physical_device *physical, VkDevice *out)
{
    feature_chain chain;
    link_features(physical, &chain);
    chain.v12.bufferDeviceAddress = chain.v12.timelineSemaphore = VK_TRUE;
    VkPhysicalDeviceFeatures *core = &chain.v10.features;
    core->sparseBinding = core->sparseResidencyBuffer = core->sparseResidencyAliased =
        physical->sparse_bytes > 0;
    for (size_t i = 0; i < VS_COUNT(feature_flags); i++)
        *flag_at(&chain, i) = (physical->limits.features & feature_flags[i].feature) != 0;

    const char *extensions[VS_EXTENSION_COUNT];
    uint32_t count = 0;
    for (int i = 0; i < VS_EXTENSION_FIRST_QUERY_ONLY; i++)
        if (physical->has[i])
            extensions[count++] = extension_names[i];
    float priorities[VS_MAX_QUEUES];
    for (int i = 0; i < VS_MAX_QUEUES; i++)
        priorities[i] = 0.5f;
    VkDeviceQueueCreateInfo queues = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = physical->family,
                                      .queueCount = physical->queue_count,
                                      .pQueuePriorities = priorities};
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               .pNext = &chain.v10,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queues,
                               .enabledExtensionCount = count,
                               .ppEnabledExtensionNames = extensions};
    /* A software driver's threads inherit this thread's floating-point mode. */
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    VkResult result = vs_vk.CreateDevice(physical->handle, &info, NULL, out);
    vs_float_mode_leave(&callers);
    return result;
}
