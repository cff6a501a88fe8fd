#include "device.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* About what starting a GPU's driver and making a context take. */
#define GPU_OPEN_SECONDS 0.5

static cli_status open_named(const cli_options *options, const char *name, voisin_device **out)
{
    voisin_device_params params = {.memory_budget = options->memory, .threads = options->threads};
    voisin_status status = voisin_device_open(name, &params, out);
    if (status == VOISIN_ERROR_INVALID)
        return cli_misuse("%s", voisin_last_error());
    CLI_TRY(cli_check(status));
    const voisin_device_info *gpu;
    for (int i = 0; (gpu = voisin_device_passed_over(*out, i)); i++) {
        if (strncmp(gpu->problem, gpu->name, strlen(gpu->name)) == 0)
            cli_say("not using %s", gpu->problem);
        else
            cli_say("not using %s (%s): %s", gpu->name, gpu->model, gpu->problem);
    }
    return CLI_DONE;
}

bool cli_device_named(const cli_options *options)
{
    const char *preferred = getenv("VOISIN_DEVICE");
    return options->text[CLI_DEVICE] || (preferred && *preferred);
}

cli_status cli_device_open_cpu(const cli_options *options, voisin_device **out)
{
    return open_named(options, "cpu", out);
}

cli_status cli_device_open(const cli_options *options, double core_seconds, voisin_device **out)
{
    if (cli_device_named(options))
        return open_named(options, options->text[CLI_DEVICE], out);

    CLI_TRY(cli_device_open_cpu(options, out));
    if (core_seconds < GPU_OPEN_SECONDS * voisin_device_describe(*out)->units)
        return CLI_DONE;
    voisin_device_release(*out);
    return open_named(options, "auto", out);
}

bool cli_device_is_cpu(const voisin_device *device)
{
    return voisin_device_describe(device)->kind == VOISIN_DEVICE_CPU &&
           !voisin_device_member(device, 1);
}

/* What a core with AVX2 needs, to within a few times: it prepares each row, screens each pair, and
 * recomputes a few rows for each neighbour. */
double cli_scan_seconds(double rows, double queries, double dim, double k)
{
    return 1e-9 * (rows * dim + queries * (rows * (dim + 32) / 40 + fmin(k, rows) * (dim + 200)));
}
