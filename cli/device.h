/* Choosing and opening the device that a command runs on. */
#ifndef CLI_DEVICE_H
#define CLI_DEVICE_H

#include "options.h"

/* `core_seconds` is a guess at how long one CPU core would take over the job. */
cli_status cli_device_open(const cli_options *options, double core_seconds, voisin_device **out);

#endif
