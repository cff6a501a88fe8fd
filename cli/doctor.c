/* voisin doctor */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "command.h"
#include "report.h"

static void fail_with_errno(cli_survey *survey, const char *doing)
{
    snprintf(survey->problem, sizeof survey->problem, "cannot %s: %s", doing, strerror(errno));
}

static void survey_descriptor(int descriptor, cli_survey *survey)
{
    struct stat status;
    if (fstat(descriptor, &status) != 0) {
        fail_with_errno(survey, "read");
        return;
    }
    if (!S_ISREG(status.st_mode)) {
        snprintf(survey->problem, sizeof survey->problem, "%s",
                 S_ISDIR(status.st_mode) ? "a folder, not a library" : "not a regular file");
        return;
    }
    size_t size = (size_t)status.st_size;
    void *data = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : NULL;
    if (data == MAP_FAILED) {
        fail_with_errno(survey, "read");
        return;
    }
    cli_survey_take((cli_bytes){data, size}, survey);
    if (size)
        munmap(data, size);
}

/* Leaves a problem in the survey, or the counts. */
static void survey_file(const char *path, cli_survey *survey)
{
    /* Opening a named pipe would otherwise wait for a writer. */
    int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (descriptor < 0) {
        fail_with_errno(survey, "open");
        return;
    }
    survey_descriptor(descriptor, survey);
    close(descriptor);
}

/* A file that cannot be read fails the command, but hides none of the others. */
static cli_status examine(const cli_options *options, const cli_machine *machine)
{
    cli_survey survey = {
        .driver = machine->driver,
        .verdicts = calloc(machine->device_count, sizeof(cli_verdict)),
        .verdict_count = machine->device_count,
    };
    if (!survey.verdicts)
        return cli_fail("out of memory");
    for (size_t i = 0; i < machine->device_count; i++)
        survey.verdicts[i].capability = machine->devices[i].capability;

    const cli_report *report = options->text[CLI_JSON] ? &cli_report_json : &cli_report_text;
    cli_status status = CLI_DONE;
    report->begin(machine);
    for (int i = 0; i < options->file_count; i++) {
        survey_file(options->files[i], &survey);
        report->library(machine, options->files[i], &survey, i == 0);
        if (*survey.problem)
            status = cli_fail("%s: %s", options->files[i], survey.problem);
    }
    fputs(report->end, stdout);
    free(survey.verdicts);
    return status;
}

static cli_status run(const cli_options *options)
{
    cli_machine machine;
    cli_status status = cli_machine_find(&machine);
    if (status == CLI_DONE)
        status = examine(options, &machine);
    free(machine.devices);
    return status;
}

const cli_command cli_doctor = {
    .name = "doctor",
    .summary = "list the devices, and check other programs' CUDA libraries",
    .synopsis = "[LIBRARY...] [--json]",
    .description =
        "Lists every device with the kernels it would run, or why it is unusable and what\n"
        "to do. For each LIBRARY, lists the CUDA images in it and says which of this\n"
        "machine's GPUs can run them. Libraries are only read, never loaded.\n",
    .examples = "  voisin doctor\n"
                "  voisin doctor site-packages/torch/lib/*.so --json\n",
    .options = CLI_TAKES(CLI_JSON),
    .files_optional = true,
    .most_files = INT_MAX,
    .run = run,
};
