#include "machine.h"

#include <stdlib.h>
#include <string.h>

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

/* A back end that was left out of the build is not listed, but opening it says so. */
static void add_if_absent(cli_machine *machine, voisin_device_kind kind, const char *name)
{
    size_t at = 0;
    while (at < machine->device_count && machine->devices[at].kind < kind)
        at++;
    voisin_device_info *entry = &machine->devices[at];
    if (at < machine->device_count && entry->kind == kind)
        return;
    memmove(entry + 1, entry, (machine->device_count++ - at) * sizeof *entry);
    *entry = (voisin_device_info){.kind = kind, .ordinal = -1};
    snprintf(entry->name, sizeof entry->name, "%s", name);
    try_opening(entry);
}

cli_status cli_machine_find(cli_machine *machine)
{
    *machine = (cli_machine){0};
    size_t capacity, count;
    if (voisin_device_list(NULL, 0, &capacity) != VOISIN_OK)
        return cli_fail("%s", voisin_last_error());
    voisin_device_info *devices = machine->devices = calloc(capacity + 2, sizeof *devices);
    if (!devices)
        return cli_fail("out of memory");
    if (voisin_device_list(devices, capacity, &count) != VOISIN_OK)
        return cli_fail("%s", voisin_last_error());
    machine->device_count = count < capacity ? count : capacity;

    for (size_t i = 0; i < machine->device_count; i++) {
        if (devices[i].kind == VOISIN_DEVICE_CPU)
            try_opening(&devices[i]);
        if (devices[i].kind == VOISIN_DEVICE_CUDA && devices[i].api_version)
            machine->driver = devices[i].api_version;
    }
    add_if_absent(machine, VOISIN_DEVICE_CUDA, "cuda");
    add_if_absent(machine, VOISIN_DEVICE_VULKAN, "vulkan");
    return CLI_DONE;
}
