/* A command is a file that defines one of these, and a line in main.c. */
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include "options.h"

typedef struct cli_command {
    const char *name;
    const char *summary;
    const char *synopsis;    /* What follows the name. */
    const char *description; /* Help, above the options... */
    const char *examples;    /* ...and below them. */
    unsigned options;        /* CLI_TAKES of each. */
    bool files_optional;
    int most_files;
    cli_status (*run)(const cli_options *options);
} cli_command;

extern const cli_command cli_search;
extern const cli_command cli_build;
extern const cli_command cli_kmeans;
extern const cli_command cli_bench;
extern const cli_command cli_info;
extern const cli_command cli_doctor;

#endif
