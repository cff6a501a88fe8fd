/* Choosing and opening the device that a command runs on. */
#ifndef CLI_DEVICE_H
#define CLI_DEVICE_H

#include "options.h"

/* Whether the user chose one, by the option or in the environment. */
bool cli_device_named(const cli_options *options);

/* `core_seconds` is a guess at how long one CPU core would take over the job. */
cli_status cli_device_open(const cli_options *options, double core_seconds, voisin_device **out);

cli_status cli_device_open_cpu(const cli_options *options, voisin_device **out);

/* The CPU, and nothing else. */
bool cli_device_is_cpu(const voisin_device *device);

/* That guess for finding the k nearest of `rows` for each of `queries`. */
double cli_scan_seconds(double rows, double queries, double dim, double k);

#endif
