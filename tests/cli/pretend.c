/* Preloaded into a program with the test driver. Gives it a GPU of each capability that
 * PRETEND_GPUS lists (-1 is one that does not answer), and at its exit prints how many contexts
 * were made. */
#include <stdio.h>
#include <stdlib.h>

#include "guest/driver/control.h"

extern const test_driver test_driver_controls;

__attribute__((constructor)) static void set_gpus(void)
{
    test_gpu gpus[TEST_MAX_GPUS] = {0};
    int count = 0;
    for (char *list = getenv("PRETEND_GPUS"); list && *list && count < TEST_MAX_GPUS; count++) {
        int capability = (int)strtol(list, &list, 10);
        gpus[count] = (test_gpu){.capability = capability, .lost = capability < 0};
    }
    test_driver_controls.set_gpus(gpus, count);
}

__attribute__((destructor)) static void count_contexts(void)
{
    test_report report = test_driver_controls.report();
    int made = 0;
    for (int gpu = 0; gpu < TEST_MAX_GPUS; gpu++)
        made += report.contexts_made[gpu];
    fprintf(stderr, "contexts made: %d\n", made);
}
