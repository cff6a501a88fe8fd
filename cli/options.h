/* The options of every command, parsed and explained from one table. */
#ifndef CLI_OPTIONS_H
#define CLI_OPTIONS_H

#include <voisin/voisin.h>

#include "message.h"

typedef enum cli_option {
    CLI_K,
    CLI_METRIC,
    CLI_EXCLUDE_SELF,
    CLI_INDEX,
    CLI_OUTPUT,
    CLI_DISTANCES,
    CLI_COLUMNS,
    CLI_DEVICE,
    CLI_MEMORY,
    CLI_THREADS,
    CLI_JSON,
    CLI_OPTION_COUNT,
} cli_option;

#define CLI_TAKES(option) (1u << (option))
#define CLI_TAKES_DEVICE (CLI_TAKES(CLI_DEVICE) | CLI_TAKES(CLI_MEMORY) | CLI_TAKES(CLI_THREADS))

/* An option that was not given is zero. */
typedef struct cli_options {
    char *const *files;
    int file_count;
    const char *text[CLI_OPTION_COUNT]; /* Each value as typed; for a flag, its name. */
    int64_t k;
    voisin_metric metric;
    size_t memory;
    int threads;
} cli_options;

struct cli_command;

/* Parses the arguments that follow the command's name, and moves the files to their front. */
cli_status cli_options_parse(const struct cli_command *command, int count, char **arguments,
                             cli_options *options);

/* Prints a line or two about each option in the set. */
void cli_options_explain(unsigned taken);

#endif
