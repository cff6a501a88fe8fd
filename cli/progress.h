/* The progress bar. It shows only on a terminal, and only once a step has proved long. */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include <voisin/voisin.h>

/* Begins a step, such as "searching". The callback is absent when there is no terminal. */
voisin_progress cli_progress_start(const char *step);

/* Wipes the bar, if it shows. */
void cli_progress_clear(void);

/* Seconds on a clock that only goes forward. */
double cli_now(void);

#endif
