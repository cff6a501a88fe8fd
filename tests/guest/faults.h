/* The library's host allocations and new threads, counted and failed on demand. The linker sends
 * them here with --wrap. */
#ifndef TESTS_GUEST_FAULTS_H
#define TESTS_GUEST_FAULTS_H

#include <stdbool.h>
#include <stdint.h>

/* Fails the `nth` from now, and with `persist` every one after it; 0 fails none. */
void fail_allocation(int64_t nth, bool persist);

/* How many have failed since. */
int64_t failed_allocations(void);

/* Blocks that are not yet freed, the test's own included. */
int64_t live_allocations(void);

#endif
