#include "device.h"

#include <stdlib.h>

/* About what starting a GPU's driver and making a context take. */
#define GPU_OPEN_SECONDS 0.5

static cli_status open_named(const cli_options *options, const char *name, voisin_device **out)
{
    voisin_device_params params = {.memory_budget = options->memory, .threads = options->threads};
    voisin_status status = voisin_device_open(name, &params, out);
    if (status == VOISIN_ERROR_INVALID)
        return cli_misuse("%s", voisin_last_error());
    return status == VOISIN_OK ? CLI_DONE : cli_fail("%s", voisin_last_error());
}

cli_status cli_device_open(const cli_options *options, double core_seconds, voisin_device **out)
{
    const char *preferred = getenv("VOISIN_DEVICE");
    if (options->text[CLI_DEVICE] || (preferred && *preferred))
        return open_named(options, options->text[CLI_DEVICE], out);

    CLI_TRY(open_named(options, "cpu", out));
    if (core_seconds < GPU_OPEN_SECONDS * voisin_device_describe(*out)->units)
        return CLI_DONE;
    voisin_device_release(*out);
    return open_named(options, "auto", out);
}
