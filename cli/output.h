/* Output files, as commands use them. */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include "options.h"

/* An output with no arrays yet. NULL, "-" and "/dev/stdout" are standard output. */
voisin_output cli_output_to(const char *path);

/* Refuses, before any work, outputs that could not be written or that would replace an input. Their
 * arrays need only have a type and a shape. */
cli_status cli_outputs_check(const cli_options *options, const voisin_output *outputs,
                             size_t count);

/* Writes all or none. An interrupt removes what was begun, and then ends the program. */
cli_status cli_outputs_write(const voisin_output *outputs, size_t count);

/* Whether standard output failed because its reader has gone, as `head` does. That is a failure,
 * but not one to tell anybody about. */
bool cli_reader_left(void);

#endif
