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

/* The same two for an index. The check takes an empty one with the same metric. */
cli_status cli_index_output_check(const cli_options *options, voisin_index *index);
cli_status cli_index_output_write(const cli_options *options, voisin_index *index,
                                  voisin_id_map id_map);

/* Says why standard output could not be written, for an errno value. */
cli_status cli_fail_to_print(int code);

#endif
