/* One line of a benchmark: some threads search one index, each with a searcher of its own. */
#ifndef CLI_TRIAL_H
#define CLI_TRIAL_H

#include "options.h"

/* What all the trials of a benchmark share. */
typedef struct cli_rig {
    voisin_device *device;
    voisin_searcher *searcher; /* The one that is cloned. */
    voisin_array queries;      /* Packed, in a buffer. */
    voisin_array ids;          /* In a buffer too: what the first pass over the queries found... */
    int64_t *found;            /* ...and the same on the host, after a trial. */
    double seconds;
} cli_rig;

typedef struct cli_spread {
    double median, p99; /* Milliseconds for one call with a whole batch. */
} cli_spread;

typedef struct cli_trial {
    int64_t nprobe, batch, threads; /* The settings. No batch is larger than the queries. */
    int64_t calls;
    double queries_per_second;
    cli_spread wall, device;
    double recall; /* Left to the caller. */
} cli_trial;

/* Puts the queries on the index's device. A rig starts zeroed, and is closed after a failure too.
 */
cli_status cli_rig_open(cli_rig *rig, voisin_device *device, voisin_index *index,
                        voisin_array queries, int64_t k);
void cli_rig_close(cli_rig *rig);

/* Searches every query once, and goes on until the rig's seconds have passed. */
cli_status cli_trial_run(cli_rig *rig, cli_trial *trial);

#endif
