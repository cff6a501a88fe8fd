#include "runtime/device.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "runtime/image.h"
#include "runtime/module.h"

#define MAX_THREADS 1024

static const vs_driver *const drivers[] = {
    &vs_cpu_driver,
#ifdef VS_HAVE_CUDA
    &vs_cuda_driver,
#endif
};

/* Fills `info`, and fails if the device is unusable. */
static voisin_status inspect(const vs_driver *driver, int ordinal, vs_resident *resident,
                             voisin_device_info *info)
{
    *info = (voisin_device_info){.kind = driver->kind, .ordinal = ordinal};
    if (driver->kind == VOISIN_DEVICE_CPU)
        snprintf(info->name, sizeof info->name, "%s", driver->name);
    else
        snprintf(info->name, sizeof info->name, "%s:%d", driver->name, ordinal);
    VS_TRY(driver->describe(ordinal, info));

    const voisin_module_params *module = resident(driver->kind);
    if (!module)
        return VOISIN_OK;
    const voisin_image *image = vs_image_next(module, info->capability, NULL);
    if (!image)
        return vs_image_fail(module, info);
    vs_image_name(image, info->image, sizeof info->image);
    return VOISIN_OK;
}

static void close_device(voisin_device *device)
{
    vs_module_destroy(device->resident);
    device->driver->close(device);
    free(device);
}

static voisin_status open_device(const vs_driver *driver, int ordinal,
                                 const voisin_device_params *params, vs_resident *resident,
                                 voisin_device **out)
{
    int count = 0;
    VS_TRY(driver->count(&count));
    if (ordinal >= count)
        return vs_fail(VOISIN_ERROR_UNAVAILABLE, "%s:%d: no such device; the last is %s:%d",
                       driver->name, ordinal, driver->name, count - 1);
    voisin_device_info info;
    VS_TRY(inspect(driver, ordinal, resident, &info));

    voisin_device *device = vs_calloc(1, sizeof *device);
    if (!device)
        return VOISIN_ERROR_MEMORY;
    device->driver = driver;
    device->info = info;
    device->references = 1;
    device->budget = params->memory_budget ? params->memory_budget : SIZE_MAX;

    const voisin_module_params *module = resident(driver->kind);
    voisin_status status = driver->open(device, params);
    if (status == VOISIN_OK && module)
        status = vs_module_create(device, module, &device->resident);
    if (status != VOISIN_OK) {
        close_device(device);
        return status;
    }
    if (module)
        memcpy(device->info.image, device->resident->image, sizeof device->info.image);
    *out = device;
    return VOISIN_OK;
}

/* Newer cards first among equals. Never equal for two devices, so that they can be tried in turn.
 */
static int64_t strength(const voisin_device_info *info)
{
    return (int64_t)info->units * info->capability * 65536 - info->ordinal;
}

/* A GPU that is listed as usable may still not open, when it is full or another process has it to
 * itself. The next strongest is tried then. */
static voisin_status open_strongest(const voisin_device_params *params, vs_resident *resident,
                                    voisin_device **out)
{
    for (size_t i = 1; i < VS_COUNT(drivers); i++) {
        int count = 0;
        if (drivers[i]->count(&count) != VOISIN_OK)
            continue;
        for (int64_t tried = INT64_MAX;;) {
            voisin_device_info best = {.ordinal = -1}, info;
            for (int ordinal = 0; ordinal < count; ordinal++)
                if (inspect(drivers[i], ordinal, resident, &info) == VOISIN_OK &&
                    strength(&info) < tried && strength(&info) > strength(&best))
                    best = info;
            if (best.ordinal < 0)
                break;
            if (open_device(drivers[i], best.ordinal, params, resident, out) == VOISIN_OK)
                return VOISIN_OK;
            tried = strength(&best);
        }
    }
    return open_device(&vs_cpu_driver, 0, params, resident, out);
}

/* Whether `name` is "kind" or "kind:N". */
static bool parse_name(const char *name, const char *kind, int *ordinal)
{
    size_t length = strlen(kind);
    if (strncasecmp(name, kind, length) != 0)
        return false;
    const char *rest = name + length;
    *ordinal = 0;
    if (!*rest)
        return true;
    if (*rest++ != ':' || !*rest || strlen(rest) > 4)
        return false;
    for (; isdigit((unsigned char)*rest); rest++)
        *ordinal = *ordinal * 10 + (*rest - '0');
    return !*rest;
}

voisin_status vs_device_open(const char *name, const voisin_device_params *params,
                             vs_resident *resident, voisin_device **out)
{
    if (params->threads < 0 || params->threads > MAX_THREADS)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "threads is %d; it must be 1 to %d, or 0 for all cores", params->threads,
                       MAX_THREADS);

    const char *source = "device";
    if (!name || strcasecmp(name, "auto") == 0) {
        if (params->native_context)
            return vs_fail(VOISIN_ERROR_INVALID,
                           "a native context needs its GPU named, as in \"cuda:0\"");
        source = "VOISIN_DEVICE";
        name = getenv(source);
        if (!name || !*name || strcasecmp(name, "auto") == 0)
            return open_strongest(params, resident, out);
    }

    int ordinal;
    for (size_t i = 0; i < VS_COUNT(drivers); i++)
        if (parse_name(name, drivers[i]->name, &ordinal))
            return open_device(drivers[i], ordinal, params, resident, out);
    if (parse_name(name, "cuda", &ordinal))
        return vs_fail(VOISIN_ERROR_UNAVAILABLE,
                       "%s: this build has no CUDA back end. Build it with nvcc on the PATH", name);
    return vs_fail(VOISIN_ERROR_INVALID, "%s \"%.40s\" is not one of cpu, cuda:N and auto", source,
                   name);
}

voisin_status vs_device_list(vs_resident *resident, voisin_device_info *infos, size_t capacity,
                             size_t *count)
{
    for (size_t i = 0; i < VS_COUNT(drivers); i++) {
        int present = 0;
        voisin_status found = drivers[i]->count(&present);
        for (int ordinal = 0; ordinal < VS_MAX(present, 1); ordinal++) {
            voisin_device_info info = {.kind = drivers[i]->kind, .ordinal = -1};
            snprintf(info.name, sizeof info.name, "%s", drivers[i]->name);
            if (found != VOISIN_OK || inspect(drivers[i], ordinal, resident, &info) != VOISIN_OK)
                snprintf(info.problem, sizeof info.problem, "%s", voisin_last_error());
            if (*count < capacity)
                infos[*count] = info;
            ++*count;
        }
    }
    return VOISIN_OK;
}

voisin_device *vs_device_retain(voisin_device *device)
{
    atomic_fetch_add(&device->references, 1);
    return device;
}

void voisin_device_release(voisin_device *device)
{
    if (device && atomic_fetch_sub(&device->references, 1) == 1)
        close_device(device);
}

const voisin_device_info *voisin_device_describe(const voisin_device *device)
{
    return device ? &device->info : NULL;
}

size_t voisin_device_memory_used(const voisin_device *device)
{
    return device ? atomic_load(&device->used) : 0;
}

voisin_status vs_device_owns(const voisin_device *device, const voisin_device *owner,
                             const char *what)
{
    if (device == owner)
        return VOISIN_OK;
    return vs_fail(VOISIN_ERROR_INVALID, "%s belongs to another device handle (%s), not this %s",
                   what, owner->info.name, device->info.name);
}
