#include "image.h"

#include <stdio.h>

/* PTX 8.0 came with CUDA 12.0 and 9.0 with 13.0. CUDA 12.6 kept 12.5's. */
int cli_image_needs(int ptx_major, int ptx_minor)
{
    int minor = ptx_minor + (ptx_major == 8 && ptx_minor >= 6);
    return ptx_major < 8 ? 0 : 1000 * (ptx_major + 4) + 10 * minor;
}

/* A family is a major version, but for 10.1, which is the GPU that CUDA 13 renamed 11.0. */
static int family(int capability)
{
    return capability == 101 ? 11 : capability / 10;
}

static bool targets(const cli_image *image, int capability)
{
    if (image->variant == 'a' || image->capability > capability)
        return image->capability == capability;
    if (image->variant == 'f')
        return family(image->capability) == family(capability);
    return image->ptx || image->capability / 10 == capability / 10;
}

cli_fit cli_image_fit(const cli_image *image, int capability, int driver)
{
    if (!targets(image, capability))
        return CLI_FIT_NONE;
    if (!image->ptx)
        return CLI_FIT_CUBIN;
    return image->needs > driver ? CLI_FIT_NEWER_DRIVER : CLI_FIT_PTX;
}

void cli_image_name(const cli_image *image, char name[CLI_IMAGE_NAME_SIZE])
{
    snprintf(name, CLI_IMAGE_NAME_SIZE, "%s_%d%.1s", image->ptx ? "compute" : "sm",
             image->capability, &image->variant);
}

int cli_image_compare(const cli_image *a, const cli_image *b)
{
    if (a->ptx != b->ptx)
        return a->ptx - b->ptx;
    return a->capability != b->capability ? a->capability - b->capability : a->variant - b->variant;
}
