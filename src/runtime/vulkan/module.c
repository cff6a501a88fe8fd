/* Vulkan modules, in which each kernel is a compute pipeline. Compiling a pipeline takes
 * milliseconds, but waits for no stream. A process uses few of the search kernels, so those are
 * compiled on first use, which keeps opening a device quick. A caller's module is compiled at
 * load. */
#include <stdio.h>

#include "base/alloc.h"
#include "base/float_mode.h"
#include "base/status.h"
#include "runtime/vulkan/exit.h"
#include "runtime/vulkan/gpu.h"
#include "runtime/vulkan/spirv.h"

#define IMAGE_NAME "spirv"

typedef struct lazy_pipeline {
    vs_mutex lock;
    _Atomic(VkPipeline) pipeline;
    /* These two are not used once the pipeline is compiled. */
    const voisin_image *image;
    const char *name;
} lazy_pipeline;

static VkResult compile(vs_vulkan_gpu *gpu, const vs_kernel *kernel, VkPipeline *out)
{
    const lazy_pipeline *source = kernel->native;
    VkShaderModuleCreateInfo code = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                     .codeSize = source->image->size,
                                     .pCode = source->image->data};
    VkShaderModule module;
    VkResult result = vs_vk.CreateShaderModule(gpu->handle, &code, NULL, &module);
    if (result != VK_SUCCESS)
        return result;
    static const VkSpecializationMapEntry entries[] = {{0, 0, 4},     {1, 4, 4},     {2, 8, 4},
                                                       {1000, 12, 4}, {1001, 16, 4}, {1002, 20, 4},
                                                       {1003, 24, 4}};
    const uint32_t *threads = kernel->threads, *shape = gpu->physical.limits.int8_shape;
    uint32_t values[] = {threads[0],
                         threads[1],
                         threads[2],
                         shape[0],
                         shape[1],
                         shape[2],
                         gpu->physical.limits.subgroup_size};
    bool matrices = vs_spirv_needs_full_subgroups(source->image);
    VkSpecializationInfo constants = {matrices && shape[0] ? 7 : 3, entries, sizeof values, values};
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .flags =
                      matrices ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT : 0,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = module,
                  .pName = source->name,
                  .pSpecializationInfo = &constants},
        .layout = gpu->layout,
    };
    result = vs_vk.CreateComputePipelines(gpu->handle, VK_NULL_HANDLE, 1, &info, NULL, out);
    vs_vk.DestroyShaderModule(gpu->handle, module, NULL);
    return result;
}

VkResult vs_vulkan_pipeline(vs_vulkan_gpu *gpu, const vs_kernel *kernel, VkPipeline *out)
{
    lazy_pipeline *own = kernel->native;
    if ((*out = own->pipeline))
        return VK_SUCCESS;
    if (!vs_vulkan_enter(VS_CALLER_THREAD))
        return VK_ERROR_INITIALIZATION_FAILED;
    VkResult result = VK_SUCCESS;
    vs_mutex_lock(&own->lock);
    if (!(*out = own->pipeline)) {
        /* The driver's compiler folds constants in this thread's floating-point mode. */
        vs_float_mode callers;
        vs_float_mode_enter(&callers);
        result = compile(gpu, kernel, out);
        vs_float_mode_leave(&callers);
        if (result == VK_SUCCESS)
            own->pipeline = *out;
        vs_vulkan_watch_exit(VS_PIPELINE_MADE);
    }
    vs_mutex_unlock(&own->lock);
    vs_vulkan_leave(VS_CALLER_THREAD);
    return result;
}

voisin_status vs_vulkan_choose_image(const voisin_module_params *module, voisin_device_info *info)
{
    vs_physical_device physical;
    VS_TRY(vs_physical_device_query(info, &physical));
    for (size_t i = 0; i < module->kernel_count; i++) {
        const voisin_image *image = NULL;
        VS_TRY(vs_spirv_choose(module, &module->kernels[i], info, &physical.limits, &image));
    }
    snprintf(info->image, sizeof info->image, IMAGE_NAME);
    return VOISIN_OK;
}

voisin_status vs_vulkan_module_load(voisin_module *module, const voisin_module_params *params)
{
    vs_vulkan_gpu *gpu = vs_vulkan_gpu_of(module->device);
    VS_TRY(vs_vulkan_check(gpu, "load kernels", vs_vulkan_ready(gpu)));
    lazy_pipeline *pipelines = module->native =
        vs_calloc(params->kernel_count + 1, sizeof *pipelines);
    if (!pipelines)
        return VOISIN_ERROR_MEMORY;
    snprintf(module->image, sizeof module->image, IMAGE_NAME);
    for (size_t i = 0; i < params->kernel_count; i++) {
        const voisin_kernel *wanted = &params->kernels[i];
        const voisin_image *image = NULL;
        VS_TRY(
            vs_spirv_choose(params, wanted, &module->device->info, &gpu->physical.limits, &image));
        if (!image)
            continue;
        pipelines[i] = (lazy_pipeline){.lock = VS_MUTEX_INIT, .image = image, .name = wanted->name};
        module->kernels[i].native = &pipelines[i];
        VkPipeline pipeline;
        if (!module->static_images)
            VS_TRY(vs_vulkan_check(gpu, "load kernels",
                                   vs_vulkan_pipeline(gpu, &module->kernels[i], &pipeline)));
    }
    return VOISIN_OK;
}

void vs_vulkan_module_unload(voisin_module *module)
{
    vs_vulkan_gpu *gpu = vs_vulkan_gpu_of(module->device);
    if (!module->native || vs_vulkan_unusable())
        return;
    vs_vulkan_drain(gpu, VS_FOREVER);
    if (!vs_vulkan_enter(VS_CALLER_THREAD))
        return;
    for (size_t i = 0; i < module->kernel_count; i++) {
        lazy_pipeline *own = module->kernels[i].native;
        if (!own)
            continue;
        vs_vk.DestroyPipeline(gpu->handle, own->pipeline, NULL);
        vs_mutex_destroy(&own->lock);
    }
    vs_vulkan_leave(VS_CALLER_THREAD);
    free(module->native);
}
