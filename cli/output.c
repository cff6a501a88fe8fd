#include "output.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "progress.h"

#define INTERRUPTS 4

static const int interrupts[INTERRUPTS] = {SIGINT, SIGTERM, SIGHUP, SIGALRM};
static volatile sig_atomic_t interrupted;

voisin_output cli_output_to(const char *path)
{
    if (!path || strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0)
        return (voisin_output){.path = "standard output", .stream = stdout};
    return (voisin_output){.path = path};
}

/* Whether the output is this regular file, under any name. */
static bool writes_to(const voisin_output *output, const char *path)
{
    struct stat own;
    struct stat other;
    int failed = output->stream ? fstat(fileno(output->stream), &own) : stat(output->path, &own);
    return !failed && S_ISREG(own.st_mode) && stat(path, &other) == 0 &&
           own.st_dev == other.st_dev && own.st_ino == other.st_ino;
}

cli_status cli_outputs_check(const cli_options *options, const voisin_output *outputs, size_t count)
{
    for (const voisin_output *output = outputs; output < outputs + count; output++) {
        for (int i = 0; i < options->file_count; i++)
            if (writes_to(output, options->files[i]))
                return cli_misuse("%s would overwrite the input %s", output->path,
                                  options->files[i]);
        for (const voisin_output *other = outputs; output->stream && other < outputs + count;
             other++)
            if (other != output && (other->stream || writes_to(output, other->path)))
                return cli_misuse("two outputs would go to %s", other->path);
    }
    voisin_status status = voisin_file_write(
        &(voisin_write_params){.outputs = outputs, .output_count = count, .check_only = true});
    if (status == VOISIN_ERROR_INVALID)
        return cli_misuse("%s", voisin_last_error());
    return status == VOISIN_OK ? CLI_DONE : cli_fail("%s", voisin_last_error());
}

/* One signal is not enough to stop a write to a full pipe: stdio goes on with the rest of a write
 * that was partly done. The alarm keeps knocking until it gives up. */
static void note_interrupt(int number)
{
    if (!interrupted)
        interrupted = number;
    alarm(1);
}

static bool report_unless_interrupted(void *user, double done)
{
    const voisin_progress *bar = user;
    return !interrupted && (!bar->report || bar->report(bar->user, done));
}

cli_status cli_outputs_write(const voisin_output *outputs, size_t count)
{
    /* A bar would mix with a table that is printed, or that a pager shows. */
    voisin_progress bar = cli_progress_start("writing");
    for (size_t i = 0; i < count; i++)
        if (outputs[i].stream)
            bar.report = NULL;

    /* No SA_RESTART, so that a write which waits for a pipe's reader ends too. A signal that was
     * ignored, as nohup arranges, stays ignored. */
    struct sigaction catching = {.sa_handler = note_interrupt};
    struct sigaction before[INTERRUPTS];
    sigemptyset(&catching.sa_mask);
    for (int i = 0; i < INTERRUPTS; i++)
        if (sigaction(interrupts[i], NULL, &before[i]) == 0 && before[i].sa_handler != SIG_IGN)
            sigaction(interrupts[i], &catching, NULL);

    voisin_status status = voisin_file_write(&(voisin_write_params){
        .outputs = outputs,
        .output_count = count,
        .progress = {report_unless_interrupted, &bar},
    });

    if (interrupted)
        alarm(0);
    cli_progress_clear();
    for (int i = 0; i < INTERRUPTS; i++)
        sigaction(interrupts[i], &before[i], NULL);
    if (interrupted)
        raise(interrupted);
    if (status == VOISIN_OK)
        return CLI_DONE;
    /* With files to write, the user must hear that they were not. */
    return count == 1 && cli_reader_left() ? CLI_FAILED : cli_fail("%s", voisin_last_error());
}

bool cli_reader_left(void)
{
    struct pollfd output = {.fd = STDOUT_FILENO, .events = POLLOUT};
    return ferror(stdout) && poll(&output, 1, 0) == 1 && (output.revents & (POLLERR | POLLHUP));
}
