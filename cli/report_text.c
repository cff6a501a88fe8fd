#include <string.h>

#include "report.h"

#define INDENT 12
#define LINE_WIDTH 80

static void put(const char *text)
{
    cli_put_text(stdout, text, strlen(text));
}

/* A problem opens with the device's name and perhaps its model, which the report has just given. */
static const char *without_subject(const voisin_device_info *device)
{
    const char *colon = strstr(device->problem, ": ");
    bool named = strncmp(device->problem, device->name, strlen(device->name)) == 0;
    return named && colon ? colon + 2 : device->problem;
}

/* Why "auto" and "all" pass over a usable Vulkan device. */
static void print_why_not_automatic(const cli_machine *machine, const voisin_device_info *device)
{
    printf("%*sonly by name: ", INDENT, "");
    if (device->software) {
        puts("it is software, and slower than cpu");
        return;
    }
    for (const voisin_device_info *other = machine->devices; other < device; other++)
        if (other->automatic && memcmp(other->uuid, device->uuid, sizeof device->uuid) == 0) {
            printf("it is the same card as %s\n", other->name);
            return;
        }
    puts("CUDA_VISIBLE_DEVICES may hide it");
}

static void print_device(const cli_machine *machine, const voisin_device_info *device)
{
    printf("  %-*s", INDENT - 2, device->name);
    double gib = (double)device->memory / (1 << 30);
    if (device->kind == VOISIN_DEVICE_CPU) {
        printf("%d thread%s, %.1f GiB\n%*s", device->units, cli_plural(device->units), gib, INDENT,
               "");
    } else if (cli_is_cuda_gpu(device)) {
        put(device->model);
        printf(", capability %d.%d, %.1f GiB\n%*s", device->capability / 10,
               device->capability % 10, gib, INDENT, "");
    } else if (device->kind == VOISIN_DEVICE_VULKAN && device->api_version) {
        put(device->model);
        printf(", %.1f GiB\n%*sVulkan %d.%d%s", gib, INDENT, "", device->api_version / 1000,
               device->api_version % 1000 / 10, *device->driver ? ", " : "");
        put(device->driver);
        printf("\n%*s", INDENT, "");
    }
    fputs(*device->problem ? "unusable: " : "runs ", stdout);
    put(*device->problem ? without_subject(device) : device->image);
    putchar('\n');
    if (device->kind == VOISIN_DEVICE_VULKAN && !*device->problem && !device->automatic)
        print_why_not_automatic(machine, device);
}

static void begin(const cli_machine *machine)
{
    printf("Voisin %s", voisin_version());
    if (machine->driver)
        printf(", NVIDIA driver for CUDA %d.%d", machine->driver / 1000,
               machine->driver % 1000 / 10);
    putchar('\n');
    for (size_t i = 0; i < machine->device_count; i++)
        print_device(machine, &machine->devices[i]);
}

static void print_images(const cli_holdings *holdings, bool ptx)
{
    int column = printf("    %-*s", INDENT - 4, ptx ? "PTX" : "cubin");
    for (const cli_tally *at = holdings->targets; at < holdings->targets + holdings->target_count;
         at++) {
        if (at->image.ptx != ptx)
            continue;
        char name[CLI_IMAGE_NAME_SIZE], item[2 * CLI_IMAGE_NAME_SIZE];
        cli_image_name(&at->image, name);
        int size = snprintf(item, sizeof item, "%s (%zu)", name, at->count);
        if (column + size + 2 >= LINE_WIDTH)
            column = printf(",\n%*s", INDENT, "") - 2;
        column += printf("%s%s", column > INDENT ? ", " : "", item);
    }
    puts(column > INDENT ? "" : "none");
}

static void print_holdings(const cli_holdings *holdings, const char *where)
{
    if (!holdings->fatbins)
        return;
    printf("  %zu fatbin%s%s\n", holdings->fatbins, cli_plural((long long)holdings->fatbins),
           where);
    print_images(holdings, false);
    print_images(holdings, true);
}

static void print_verdict(const char *device, const cli_verdict *verdict, size_t fatbins)
{
    size_t runnable = cli_verdict_runnable(verdict), compiled = verdict->fatbins[CLI_FIT_PTX];
    size_t missing = verdict->fatbins[CLI_FIT_NONE], ahead = verdict->fatbins[CLI_FIT_NEWER_DRIVER];
    int major = verdict->capability / 10, minor = verdict->capability % 10;
    printf("  %-*s", INDENT - 2, device);
    if (runnable == fatbins)
        puts("can run it");
    else if (runnable)
        printf("can run only %zu of its %zu fatbins\n", runnable, fatbins);
    else
        puts("cannot run it");

    if (compiled)
        printf("%*s%zu through PTX, which the driver must first compile\n", INDENT, "", compiled);
    if (ahead)
        printf("%*s%zu with PTX that is too new: update the driver to one for CUDA %d.%d\n", INDENT,
               "", ahead, verdict->needs / 1000, verdict->needs % 1000 / 10);
    if (missing)
        printf("%*s%zu with no image for capability %d.%d: %s\n", INDENT, "", missing, major, minor,
               runnable ? "a fault only if it launches those" : "rebuild it for that");
}

static void library(const cli_machine *machine, const char *path, const cli_survey *survey,
                    bool first)
{
    (void)first;
    if (*survey->problem)
        return;
    putchar('\n');
    put(path);
    putchar('\n');
    if (!cli_survey_fatbins(survey)) {
        puts("  no fatbins: it has no CUDA code, or keeps it in another form");
        return;
    }
    print_holdings(&survey->linked, "");
    print_holdings(&survey->loose, " among its other data");
    bool judged = false;
    for (size_t i = 0; i < machine->device_count; i++)
        if (cli_is_cuda_gpu(&machine->devices[i])) {
            print_verdict(machine->devices[i].name, &survey->verdicts[i],
                          cli_survey_fatbins(survey));
            judged = true;
        }
    if (!judged)
        puts("  no CUDA GPU was found to check it against");
}

const cli_report cli_report_text = {.begin = begin, .library = library, .end = ""};
