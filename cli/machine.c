#include "machine.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* Asks the driver that listing the devices loaded, if it did. */
static int driver_version(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (!driver)
        return 0;
    void *symbol = dlsym(driver, "cuDriverGetVersion");
    int (*ask)(int *), version = 0;
    memcpy(&ask, &symbol, sizeof ask);
    if (!symbol || ask(&version) != 0)
        version = 0;
    dlclose(driver);
    return version;
}

/* Adds what only opening a device tells. */
static void try_opening(voisin_device_info *info)
{
    voisin_device *device;
    if (voisin_device_open(info->name, &(voisin_device_params){.threads = 1}, &device) == VOISIN_OK)
        memcpy(info->image, voisin_device_describe(device)->image, sizeof info->image);
    else
        snprintf(info->problem, sizeof info->problem, "%s", voisin_last_error());
    voisin_device_release(device);
}

cli_status cli_machine_find(cli_machine *machine)
{
    *machine = (cli_machine){0};
    size_t capacity, count;
    if (voisin_device_list(NULL, 0, &capacity) != VOISIN_OK)
        return cli_fail("%s", voisin_last_error());
    voisin_device_info *devices = machine->devices = calloc(capacity + 1, sizeof *devices);
    if (!devices)
        return cli_fail("out of memory");
    if (voisin_device_list(devices, capacity, &count) != VOISIN_OK)
        return cli_fail("%s", voisin_last_error());
    count = count < capacity ? count : capacity;

    bool has_cuda = false;
    for (size_t i = 0; i < count; i++) {
        if (devices[i].kind == VOISIN_DEVICE_CPU)
            try_opening(&devices[i]);
        has_cuda = has_cuda || devices[i].kind == VOISIN_DEVICE_CUDA;
    }
    /* A back end that was left out of the build is not listed, but opening it says so. */
    if (!has_cuda) {
        devices[count] =
            (voisin_device_info){.name = "cuda", .kind = VOISIN_DEVICE_CUDA, .ordinal = -1};
        try_opening(&devices[count++]);
    }
    machine->device_count = count;
    machine->driver = driver_version();
    return CLI_DONE;
}
