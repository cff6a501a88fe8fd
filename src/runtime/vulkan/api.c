/* Loads Vulkan, creates the process's one instance, and turns Vulkan's errors into statuses. */
#include "runtime/vulkan/api.h"

#include <stdatomic.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/clock.h"
#include "base/float_mode.h"
#include "base/library.h"
#include "base/status.h"
#include "base/thread.h"
#include "runtime/vulkan/exit.h"

vs_vulkan_api vs_vk;

static _Atomic int64_t owner; /* The process that loaded the drivers. */
/* A lock around starting Vulkan, which holds the id of the process that has it. A forked child thus
 * sees that its parent had the lock, and does not wait for a thread that it lacks. */
static _Atomic int64_t starting_in;
static _Atomic bool started;

static PFN_vkGetInstanceProcAddr look_up;
static VkInstance instance;

#define GLOBAL(name) ((PFN_vk##name)look_up(NULL, "vk" #name))

static voisin_status load(void)
{
    /* Never closed: drivers have threads and exit handlers of their own. */
    void *library = vs_library_open(VS_LIBRARY_VULKAN);
    void *symbol = library ? vs_library_symbol(library, "vkGetInstanceProcAddr") : NULL;
    if (!symbol)
        return vs_fail(
            VOISIN_ERROR_UNAVAILABLE,
            "vulkan: no Vulkan loader (%s). Install it with your GPU's Vulkan driver, or "
            "use the cpu device",
            vs_library_error());
    memcpy(&look_up, &symbol, sizeof symbol);
    owner = vs_process_id();
    return VOISIN_OK;
}

/* The loader lists MoltenVK only for an instance that enables portability enumeration. */
static VkResult can_list_portable_drivers(bool *can)
{
    uint32_t count = 0;
    VkResult result = GLOBAL(EnumerateInstanceExtensionProperties)(NULL, &count, NULL);
    if (result < 0)
        return result;
    VkExtensionProperties *all = vs_calloc(count + 1, sizeof *all);
    if (!all)
        return VK_ERROR_OUT_OF_HOST_MEMORY;
    result = GLOBAL(EnumerateInstanceExtensionProperties)(NULL, &count, all);
    *can = result >= 0 && vs_vulkan_lists(all, count, "VK_KHR_portability_enumeration");
    free(all);
    return result < 0 ? result : VK_SUCCESS;
}

static voisin_status create_instance(void)
{
    uint32_t version = VK_API_VERSION_1_0;
    if (GLOBAL(EnumerateInstanceVersion))
        GLOBAL(EnumerateInstanceVersion)(&version);
    if (version < VK_API_VERSION_1_2)
        return vs_fail(VOISIN_ERROR_UNAVAILABLE,
                       "vulkan: the loader has Vulkan %u.%u, and Voisin needs 1.2. Update it",
                       VK_API_VERSION_MAJOR(version), VK_API_VERSION_MINOR(version));
    bool portable = false;
    VkResult result = can_list_portable_drivers(&portable);
    VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                     .pEngineName = "Voisin",
                                     .apiVersion = VK_API_VERSION_1_2};
    VkInstanceCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
        /* VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR, which early 1.3 headers lack. */
        .flags = portable ? 1 : 0,
        .pApplicationInfo = &application,
        .enabledExtensionCount = portable,
        .ppEnabledExtensionNames = (const char *const[]){"VK_KHR_portability_enumeration"},
    };
    VkInstance made = NULL;
    if (result == VK_SUCCESS)
        result = GLOBAL(CreateInstance)(&info, NULL, &made);
    if (result == VK_ERROR_INCOMPATIBLE_DRIVER)
        return vs_fail(VOISIN_ERROR_UNAVAILABLE,
                       "vulkan: no Vulkan driver. Install your GPU's, or use the cpu device");
    if (result != VK_SUCCESS)
        return vs_vulkan_fail("vulkan", "start the drivers", result);
    instance = made;
    return VOISIN_OK;
}

static voisin_status bind(void)
{
#define BIND(name) vs_vk.name = (PFN_vk##name)look_up(instance, "vk" #name);
#define REQUIRE(name) missing = vs_vk.name ? missing : "vk" #name;
    const char *missing = NULL;
    VS_VULKAN_FUNCTIONS(BIND)
    VS_VULKAN_EXTENSION_FUNCTIONS(BIND)
    VS_VULKAN_FUNCTIONS(REQUIRE)
#undef BIND
#undef REQUIRE
    if (missing)
        return vs_fail(VOISIN_ERROR_UNAVAILABLE,
                       "vulkan: the loader is too old: it has no %s. Update it", missing);
    return VOISIN_OK;
}

static voisin_status start(void)
{
    if (!look_up)
        VS_TRY(load());
    if (!instance)
        VS_TRY(create_instance());
    VS_TRY(bind());
    vs_vk.physical_device_count = VS_MAX_PHYSICAL_DEVICES;
    VkResult result = vs_vk.EnumeratePhysicalDevices(instance, &vs_vk.physical_device_count,
                                                     vs_vk.physical_devices);
    vs_vulkan_watch_exit(VS_INSTANCE_MADE);
    /* The loader gives that error when drivers are installed and none has a GPU. */
    if (result == VK_ERROR_INITIALIZATION_FAILED || (result >= 0 && !vs_vk.physical_device_count))
        return vs_fail(VOISIN_ERROR_UNAVAILABLE, "vulkan: the drivers find no GPU");
    return result < 0 ? vs_vulkan_fail("vulkan", "list the GPUs", result) : VOISIN_OK;
}

voisin_status vs_vulkan_start(void)
{
    if (!vs_vulkan_unusable())
        vs_vulkan_watch_thread();
    if (started && !vs_vulkan_unusable())
        return VOISIN_OK;
    int64_t self = vs_process_id(), holder = 0;
    while (!vs_vulkan_unusable() && !atomic_compare_exchange_strong(&starting_in, &holder, self)) {
        if (holder != self)
            owner = holder;
        holder = 0;
        vs_sleep(0.001);
    }
    if (vs_vulkan_unusable())
        return vs_vulkan_fail("vulkan", "start", VK_ERROR_INITIALIZATION_FAILED);
    /* A software driver's threads inherit this thread's floating-point mode. */
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    voisin_status status = started ? VOISIN_OK : start();
    vs_float_mode_leave(&callers);
    started = status == VOISIN_OK;
    starting_in = 0;
    return status == VOISIN_ERROR_DEVICE ? VOISIN_ERROR_UNAVAILABLE : status;
}

bool vs_vulkan_unusable(void)
{
    return vs_vulkan_exiting() || (owner && owner != vs_process_id());
}

static const char *name_of(VkResult result)
{
#define NAME(error)                                                                                \
    case VK_ERROR_##error:                                                                         \
        return "VK_ERROR_" #error;
    switch (result) {
        NAME(OUT_OF_HOST_MEMORY)
        NAME(OUT_OF_DEVICE_MEMORY)
        NAME(INITIALIZATION_FAILED)
        NAME(DEVICE_LOST)
        NAME(MEMORY_MAP_FAILED)
        NAME(LAYER_NOT_PRESENT)
        NAME(EXTENSION_NOT_PRESENT)
        NAME(FEATURE_NOT_PRESENT)
        NAME(TOO_MANY_OBJECTS)
        NAME(INVALID_EXTERNAL_HANDLE)
        NAME(UNKNOWN)
    default:
        return "an unknown error";
    }
#undef NAME
}

voisin_status vs_vulkan_fail(const char *device, const char *doing, VkResult result)
{
    if (vs_vulkan_exiting())
        return vs_fail(VOISIN_ERROR_UNAVAILABLE,
                       "%s: the process is exiting, and Vulkan has shut down", device);
    if (vs_vulkan_unusable())
        return vs_fail(
            VOISIN_ERROR_UNAVAILABLE,
            "%s: Vulkan was started before this process was forked, and does not survive "
            "a fork. Spawn the process instead, or use the cpu device",
            device);
    bool full = result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY ||
                result == VK_ERROR_TOO_MANY_OBJECTS;
    return vs_fail(full ? VOISIN_ERROR_MEMORY : VOISIN_ERROR_DEVICE,
                   "%s: %scould not %s: %s (%d)%s", device, full ? "out of memory: " : "", doing,
                   name_of(result), (int)result,
                   result == VK_ERROR_DEVICE_LOST
                       ? ". The device is lost, with all that it held: open it again"
                       : "");
}
