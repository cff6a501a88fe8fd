/* voisin info */
#include <inttypes.h>
#include <string.h>

#include "command.h"
#include "input.h"

static void print_field(const char *name, const char *text, size_t size)
{
    printf("%-12s", name);
    cli_put_text(stdout, text, size);
    putchar('\n');
}

static void describe(const cli_input *input)
{
    const voisin_file_info *info = input->info;
    print_field("file:", input->path, strlen(input->path));
    printf("format:     %s\n"
           "rows:       %" PRId64 "\n"
           "dimensions: %" PRId64 "\n"
           "type:       %s\n"
           "storage:    %s\n",
           info->format, info->rows.rows, info->rows.cols, voisin_type_name(info->rows.type),
           info->mapped ? "mapped" : "copied");
    for (const char *note = info->notes; *note;) {
        size_t size = strcspn(note, "\n");
        print_field("note:", note, size);
        note += size + 1;
    }
}

static cli_status run(const cli_options *options)
{
    cli_input input = {0};
    cli_status status = cli_inputs_open(options, &input);
    if (status == CLI_DONE)
        describe(&input);
    cli_input_close(&input);
    return status;
}

const cli_command cli_info = {
    .name = "info",
    .summary = "say what a vector file holds",
    .synopsis = "FILE [OPTION...]",
    .description =
        "Reads FILE as a search would, and prints its format, rows, dimensions and type,\n"
        "and what was skipped, such as a header or a column of labels.\n",
    .examples = "  voisin info cloud.ply\n"
                "  voisin info vectors.tsv --columns 1-128\n",
    .options = CLI_TAKES(CLI_COLUMNS),
    .most_files = 1,
    .run = run,
};
