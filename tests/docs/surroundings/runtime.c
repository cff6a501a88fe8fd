#include <unistd.h>

#include "common.h"
#include "words.h"

static void devices_and_buffers(void)
{
#include "devices-1.inc"
    OK(status);
    size_t pixels = 100;
    voisin_buffer *frame;
#include "buffers-1.inc"
    OK(status);
    assert(luma && voisin_buffer_size(frame) == pixels);
}

/* On Vulkan, which passes over CUDA's images. */
static voisin_module *load_shader(voisin_device *device)
{
    const char cubin[] = "", ptx[] = "";
    size_t cubin_size = sizeof cubin, ptx_size = sizeof ptx, spirv_size = sizeof words;
#include "building-your-own-kernels-4.inc"
    voisin_module_params params = {
        .images = images,
        .image_count = sizeof images / sizeof *images,
        .kernels = &(voisin_kernel){.name = "fill"},
        .kernel_count = 1,
    };
    voisin_module *module;
    OK(voisin_module_load(device, &params, &module));
    return module;
}

static void sharing_memory(voisin_device *vulkan)
{
    const int64_t count = 100, dim = 8;
    voisin_buffer_params params = {count * dim * sizeof(float), .flags = VOISIN_BUFFER_EXPORTABLE};
    voisin_buffer *rows, *rows_on_cuda;
    OK(voisin_buffer_create(vulkan, &params, &rows));
    voisin_stream *vulkan_stream, *cuda_stream;
    OK(voisin_stream_create(vulkan, &vulkan_stream));
    voisin_module *module = load_shader(vulkan);
    voisin_launch_params fill_rows = {
        .groups = {count * dim},
        .ranges = (voisin_range[]){{rows, 0, params.size}, {rows, 0, params.size}},
        .range_count = 2,
        .constants = &(float){0.5f},
        .constants_size = sizeof(float),
    };
    voisin_device *cuda;
    voisin_semaphore *filled, *filled_on_cuda;
    int64_t ids[100 * 10] = {0};
#include "sharing-memory-with-cuda-1.inc"
    assert_each_finds_itself(ids, count, 10);
}

/* With an argument it shares memory on the CUDA GPU under test, or prints why it cannot. */
int main(int argc, char **argv)
{
    (void)argv;
    voisin_device *vulkan;
    if (argc == 1)
        devices_and_buffers();
    else if (voisin_device_open_twin(open_device(), NULL, &vulkan) == VOISIN_OK)
        sharing_memory(vulkan);
    else
        puts(voisin_last_error());
}
