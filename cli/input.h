/* Input files, as commands use them. */
#ifndef CLI_INPUT_H
#define CLI_INPUT_H

#include "options.h"

typedef struct cli_input {
    const char *path;
    voisin_file *file;
    const voisin_file_info *info;
    voisin_array rows;
    void *converted; /* What `rows` points at, when the file holds wide integers. */
} cli_input;

/* Opens each of the command's files into a zeroed input, to be closed after a failure too. */
cli_status cli_inputs_open(const cli_options *options, cli_input *inputs);
void cli_input_close(cli_input *input);

/* Makes `rows` vectors that the library takes, and tells the user what a text file lost. */
cli_status cli_input_make_vectors(cli_input *input);

/* Refuses two inputs whose dimensions differ. */
cli_status cli_inputs_match(const cli_input *base, const cli_input *queries);

#endif
