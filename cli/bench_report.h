/* What `voisin bench` prints, a line at a time: a table, or JSON. */
#ifndef CLI_BENCH_REPORT_H
#define CLI_BENCH_REPORT_H

#include "job.h"
#include "trial.h"

/* `build_seconds` counts only where BASE was not the index already. */
void cli_bench_begin(const cli_job *job, double build_seconds);
void cli_bench_line(const cli_job *job, const cli_trial *trial, bool first);
void cli_bench_end(const cli_job *job);

#endif
