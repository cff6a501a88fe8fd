#include "json.h"
#include "report.h"

static void print_text(const char *before, const char *key, const char *text)
{
    printf("%s\"%s\": ", before, key);
    cli_json_text(text);
}

/* A string, so that 12.10 is not 12.1. Null where there is none. */
static void print_version(const char *before, const char *key, int major, int minor)
{
    char text[32] = "";
    if (major)
        snprintf(text, sizeof text, "%d.%d", major, minor);
    print_text(before, key, text);
}

/* As nvidia-smi and vulkaninfo write it. Null where there is none. */
static void print_uuid(const uint8_t uuid[16])
{
    char text[40] = "";
    bool any = false;
    for (size_t i = 0, used = 0; i < 16; i++) {
        used += (size_t)snprintf(text + used, sizeof text - used, "%s%02x",
                                 i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "", uuid[i]);
        any = any || uuid[i];
    }
    print_text(", ", "uuid", any ? text : "");
}

static void begin(const cli_machine *machine)
{
    print_text("{\n  ", "version", voisin_version());
    print_version(",\n  ", "cuda_driver", machine->driver / 1000, machine->driver % 1000 / 10);
    fputs(",\n  \"devices\": [", stdout);
    for (size_t i = 0; i < machine->device_count; i++) {
        const voisin_device_info *device = &machine->devices[i];
        print_text(i ? ",\n    {" : "\n    {", "name", device->name);
        print_text(", ", "model", device->model);
        print_version(", ", "capability", device->capability / 10, device->capability % 10);
        printf(", \"units\": %d, \"memory\": %zu, \"usable\": %s", device->units, device->memory,
               *device->problem ? "false" : "true");
        printf(", \"automatic\": %s, \"software\": %s", device->automatic ? "true" : "false",
               device->software ? "true" : "false");
        print_uuid(device->uuid);
        print_version(", ", "api_version", device->api_version / 1000,
                      device->api_version % 1000 / 10);
        print_text(", ", "driver", device->driver);
        print_text(", ", "image", device->image);
        print_text(", ", "problem", device->problem);
        putchar('}');
    }
    fputs("\n  ],\n  \"libraries\": [", stdout);
}

static void print_holdings(const char *prefix, const cli_holdings *holdings)
{
    printf(",\n     \"%sfatbins\": %zu, \"%simages\": {", prefix, holdings->fatbins, prefix);
    for (size_t i = 0; i < holdings->target_count; i++) {
        char name[CLI_IMAGE_NAME_SIZE];
        cli_image_name(&holdings->targets[i].image, name);
        printf("%s\"%s\": %zu", i ? ", " : "", name, holdings->targets[i].count);
    }
    putchar('}');
}

static void print_verdict(const cli_verdict *verdict, size_t fatbins)
{
    size_t runnable = cli_verdict_runnable(verdict);
    print_text(", ", "runs", runnable == fatbins ? "all" : runnable ? "some" : "none");
    printf(", \"cubin\": %zu, \"ptx\": %zu, \"ptx_too_new\": %zu, \"no_image\": %zu",
           verdict->fatbins[CLI_FIT_CUBIN], verdict->fatbins[CLI_FIT_PTX],
           verdict->fatbins[CLI_FIT_NEWER_DRIVER], verdict->fatbins[CLI_FIT_NONE]);
    print_version(", ", "needs_driver", verdict->needs / 1000, verdict->needs % 1000 / 10);
}

static void library(const cli_machine *machine, const char *path, const cli_survey *survey,
                    bool first)
{
    print_text(first ? "\n    {" : ",\n    {", "path", path);
    print_text(", ", "problem", survey->problem);
    if (*survey->problem) {
        putchar('}');
        return;
    }
    print_holdings("", &survey->linked);
    print_holdings("other_", &survey->loose);
    fputs(",\n     \"gpus\": [", stdout);
    const char *before = "\n       {";
    for (size_t i = 0; i < machine->device_count && cli_survey_fatbins(survey); i++)
        if (cli_is_cuda_gpu(&machine->devices[i])) {
            print_text(before, "name", machine->devices[i].name);
            print_verdict(&survey->verdicts[i], cli_survey_fatbins(survey));
            putchar('}');
            before = ",\n       {";
        }
    fputs("]}", stdout);
}

const cli_report cli_report_json = {.begin = begin, .library = library, .end = "\n  ]\n}\n"};
