/* A libFuzzer target for what reads the declarations of a SPIR-V image. */
#include "io/fuzz.h"
#include "runtime/image.h"
#include "runtime/vulkan/spirv.h"

static const voisin_image *choose(const voisin_image *image, const char *name, uint32_t features)
{
    voisin_kernel kernel = {.name = name, .threads = {1}};
    voisin_module_params module = {.images = image, .image_count = 1};
    vs_vulkan_limits limits = {.features = features, .invocations = 1, .threads = {1, 1, 1}};
    const voisin_image *chosen = NULL;
    voisin_status status =
        vs_spirv_choose(&module, &kernel, &(voisin_device_info){0}, &limits, &chosen);
    require(status == VOISIN_OK ? chosen == image : !chosen);
    return chosen;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"main", "affine", "ramp"};
    voisin_image image = {.kind = VOISIN_IMAGE_SPIRV, .data = data, .size = size};
    if (!vs_image_is_spirv(&image))
        return 0;
    /* What runs on a device with no optional feature runs on one with all of them. */
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const voisin_image *with_all = choose(&image, names[i], UINT32_MAX);
        require(with_all || !choose(&image, names[i], 0));
    }
    return 0;
}
