/* What the commands that work on BASE share: their inputs, their device and their index. */
#ifndef CLI_JOB_H
#define CLI_JOB_H

#include "input.h"

typedef struct cli_job {
    const cli_options *options;
    cli_input inputs[2];
    cli_input *base;
    cli_input *queries; /* The base again, when there is no second file. */
    /* The index that is asked for: as the options say, else as BASE was saved, else Flat with l2.
     */
    const char *spec;
    int64_t lists;
    voisin_metric metric;
    bool as_saved;     /* BASE is that index already. */
    bool loaded_there; /* And it is on `device`, not on a CPU of its own. */
    voisin_device *device;
    voisin_index *index;
} cli_job;

/* Reads the files into a zeroed job, to be closed after a failure too. With `searching`, a saved
 * index goes straight to the device that the user named. A second file is exported if need be. */
cli_status cli_job_read(cli_job *job, const cli_options *options, bool searching);

/* Opens the device, unless it is open. */
cli_status cli_job_open_device(cli_job *job, double core_seconds);

/* Opens the device and makes `index`, or takes it from BASE, whose rows can then no longer be
 * exported. `queries` and `k` are the work to come, which may repay a GPU. */
cli_status cli_job_make_index(cli_job *job, int64_t queries, int64_t k);

void cli_job_close(cli_job *job);

#endif
