/* This machine's devices, found without creating a GPU context. */
#ifndef CLI_MACHINE_H
#define CLI_MACHINE_H

#include <voisin/device.h>

#include "message.h"

typedef struct cli_machine {
    voisin_device_info *devices; /* The CPU's `image` is its instruction-set level. */
    size_t device_count;
    int driver; /* The newest CUDA that the driver supports, as in 12080; 0 without a GPU. */
} cli_machine;

/* Free `devices` whether or not this succeeds. */
cli_status cli_machine_find(cli_machine *machine);

/* Whether it is a CUDA GPU of known capability, usable by Voisin or not. */
static inline bool cli_is_cuda_gpu(const voisin_device_info *device)
{
    return device->kind == VOISIN_DEVICE_CUDA && device->capability > 0;
}

#endif
