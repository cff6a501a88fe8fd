/* Opening a device together with its search kernels, and finding a device's table of kernels. The
 * public calls that open and list devices are here rather than in the runtime, because a GPU's
 * kernels are loaded when it is opened, and decide whether it is usable. */
#include <stdlib.h>

#include "base/ascii.h"
#include "kernels/kernels.h"
#include "kernels/multi_device.h"
#include "runtime/array.h"
#include "runtime/device.h"

#ifdef VS_HAVE_CUDA
#include "kernels/cuda/module.h"
#endif
#ifdef VS_HAVE_VULKAN
#include "kernels/vulkan/module.h"
#endif

static const vs_backend *const backends[] = {
    [VOISIN_DEVICE_CPU] = &vs_cpu_backend,
#ifdef VS_HAVE_CUDA
    [VOISIN_DEVICE_CUDA] = &vs_cuda_backend,
#endif
#ifdef VS_HAVE_VULKAN
    [VOISIN_DEVICE_VULKAN] = &vs_vulkan_backend,
#endif
};

static const voisin_module_params *search_module(voisin_device_kind kind)
{
#ifdef VS_HAVE_CUDA
    if (kind == VOISIN_DEVICE_CUDA)
        return &vs_cuda_module;
#endif
#ifdef VS_HAVE_VULKAN
    if (kind == VOISIN_DEVICE_VULKAN)
        return &vs_vulkan_module;
#endif
    (void)kind;
    return NULL;
}

const vs_kernels *vs_kernels_of(const voisin_device *device)
{
    return backends[device->info.kind]->kernels;
}

vs_assign vs_assign_slice(vs_assign assign, int64_t first, int64_t count)
{
    assign.points = vs_array_slice(assign.points, first, count);
    assign.labels = vs_array_slice(assign.labels, first, count);
    assign.distances = vs_array_slice(assign.distances, first, count);
    return assign;
}

vs_scan vs_scan_of(const vs_assign *assign)
{
    return (vs_scan){
        .rows = assign->centroids,
        .queries = assign->points,
        .output.k = 1,
        .output.ids = assign->labels,
        .output.distances = assign->distances,
    };
}

bool vs_tree_pays(const voisin_device *device, int64_t rows, int64_t queries, int64_t k, bool built)
{
    if (device->trees)
        return device->trees > 0;
    return vs_kernels_of(device)->tree_pays(device, rows, queries, k, built);
}

bool vs_any_tree_pays(const voisin_device *device, const vs_rows *rows, int64_t queries, int64_t k,
                      bool built)
{
    if (rows->stored.cols <= VS_POINT_DIM)
        return vs_tree_pays(device, rows->stored.rows, queries, k, built);
    vs_wide_tree_chooser *pays = vs_kernels_of(device)->wide_tree_pays;
    return pays && pays(device, rows, queries, k, built);
}

/* Reads an environment variable as 1 for "always", -1 for "never", and 0 if it is unset or empty.
 */
static voisin_status read_switch(const char *name, int *value)
{
    const char *text = getenv(name);
    *value = text ? vs_ascii_equal(text, "always") - vs_ascii_equal(text, "never") : 0;
    if (text && *text && !*value)
        return vs_fail(VOISIN_ERROR_INVALID, "%s \"%.40s\" is not always or never", name, text);
    return VOISIN_OK;
}

static voisin_status choose_paths(voisin_device *device)
{
    int resize = 0;
    VS_TRY(read_switch("VOISIN_TREE", &device->trees));
    VS_TRY(read_switch("VOISIN_COARSE", &device->coarse));
    VS_TRY(read_switch("VOISIN_RESIZE", &resize));
    if (resize && device->resizable_from)
        device->resizable_from = resize > 0;
    return backends[device->info.kind]->choose_path(device);
}

static voisin_status open_one(const char *name, const voisin_device_params *params,
                              voisin_device **out)
{
    voisin_device *device = NULL;
    VS_TRY(vs_device_open(name, params, search_module, &device));
    voisin_status status = choose_paths(device);
    if (status != VOISIN_OK) {
        voisin_device_release(device);
        return status;
    }
    *out = device;
    return VOISIN_OK;
}

voisin_status voisin_device_open(const char *name, const voisin_device_params *params,
                                 voisin_device **out)
{
    static const voisin_device_params defaults;
    VS_REQUIRE(out);
    *out = NULL;
    params = params ? params : &defaults;
    VS_REQUIRE_KNOWN(params);
    const char *several = vs_multi_device_names(name);
    return several ? vs_multi_device_open(several, params, open_one, out)
                   : open_one(name, params, out);
}

voisin_status vs_device_host(voisin_device *gpu, voisin_device **out)
{
    voisin_device *made = NULL;
    if ((*out = gpu->host))
        return VOISIN_OK;
    VS_TRY(open_one("cpu", &(voisin_device_params){.threads = gpu->threads}, &made));
    if (atomic_compare_exchange_strong(&gpu->host, out, made))
        *out = made;
    else
        voisin_device_release(made);
    return voisin_device_limit_threads(*out, gpu->thread_limit);
}

voisin_status voisin_device_open_twin(const voisin_device *device,
                                      const voisin_device_params *params, voisin_device **out)
{
    VS_REQUIRE(out);
    *out = NULL;
    VS_REQUIRE(device);
    voisin_device_info twin;
    VS_TRY(vs_device_twin(&device->info, search_module, &twin));
    return voisin_device_open(twin.name, params, out);
}

voisin_status voisin_device_list(voisin_device_info *infos, size_t capacity, size_t *count)
{
    VS_REQUIRE(count);
    *count = 0;
    if (capacity)
        VS_REQUIRE(infos);
    return vs_device_list(search_module, infos, capacity, count);
}
