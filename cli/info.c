/* `voisin info`, which describes a file of vectors or a saved index, and `voisin verify`, which
 * checks a saved index of any size. */
#include <inttypes.h>
#include <string.h>

#include "input.h"
#include "os.h"

static void print_field(const char *name, const char *text, size_t size)
{
    printf("%-12s", name);
    cli_put_text(stdout, text, size);
    putchar('\n');
}

static void describe_index(const voisin_index_info *info, const voisin_origin *origin)
{
    if (origin->format == VOISIN_FORMAT_VOISIN)
        printf("format:     voisin index, version %d\n", origin->version);
    else
        printf("format:     faiss index%s\n", origin->id_map == VOISIN_ID_MAP_1   ? ", in an IDMap"
                                              : origin->id_map == VOISIN_ID_MAP_2 ? ", in an IDMap2"
                                                                                  : "");
    printf("index:      %s\n"
           "metric:     %s\n"
           "rows:       %" PRId64 "\n"
           "dimensions: %" PRId64 "\n"
           "type:       %s\n"
           "ids:        %s\n",
           info->spec, cli_metric_name(info->metric), info->count, info->dim,
           cli_keeps_only_codes(info)     ? "codes alone"
           : strstr(info->spec, "SQfp16") ? "float16"
                                          : voisin_type_name(info->type),
           info->positional ? "positions" : "stored");
    if (strcmp(info->spec, info->layout) != 0)
        printf("layout:     %s, for a recall of %g\n", info->layout, info->aim);
    if (info->refine_on)
        printf("refine on:  %s\n", cli_refine_on_name((voisin_refine_on)info->refine_on));
    if (info->lists || !info->trained)
        printf("trained:    %s\n", info->trained ? "yes" : "no");
    if (info->lists)
        printf("nprobe:     %" PRId64 "%s\n", info->nprobe,
               info->picks_nprobe ? " at k = 10, picked by the index" : "");
    if (info->ef)
        printf("ef:         %" PRId64 "%s\n", info->ef,
               info->picks_nprobe ? " at k = 10, picked by the index" : "");
    if ((info->lists || info->ef) && info->recall > 0)
        printf("recall:     %.3f expected at k = 10\n", info->recall);
    else if (cli_keeps_only_codes(info))
        printf("recall:     unknown, since codes alone lose neighbours that they cannot count\n");
    if (info->routing != VOISIN_ROUTING_METRIC)
        printf("lists by:   %s\n", info->routing == VOISIN_ROUTING_L2 ? "l2" : "ip");
}

static void describe_vectors(const voisin_file_info *info)
{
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

static voisin_status verify_file(const char *path, voisin_origin *origin)
{
    voisin_status status = voisin_index_verify(&(voisin_verify_params){
        .path = path, .out_origin = origin, .progress = cli_progress_start("verifying")});
    cli_progress_clear();
    return status;
}

/* A sound index that can be mapped is not loaded, since it may be larger than memory. */
static cli_status open_file(const cli_options *given, cli_input *input)
{
    cli_options options = *given;
    const char *path = options.files[0];
    voisin_origin origin = {0};
    if (!voisin_file_format(path) && cli_os_is_regular_file(path)) {
        voisin_status status = verify_file(path, &origin);
        if (origin.format != VOISIN_FORMAT_AUTO)
            CLI_TRY(cli_check(status));
    }
    if (origin.format == VOISIN_FORMAT_VOISIN && origin.version > 1)
        options.text[CLI_MMAP] = cli_option_name(CLI_MMAP);
    return cli_inputs_open(&options, NULL, input);
}

static cli_status run(const cli_options *options)
{
    cli_input input = {0};
    cli_status status = open_file(options, &input);
    if (status == CLI_DONE) {
        print_field("file:", input.path, strlen(input.path));
        if (input.index)
            describe_index(&input.index_info, &input.origin);
        else
            describe_vectors(input.info);
    }
    cli_input_close(&input);
    return status;
}

const cli_command cli_info = {
    .name = "info",
    .summary = "say what a vector file or a saved index holds",
    .synopsis = "FILE [OPTION...]",
    .description =
        "Reads FILE as a search would, and prints its format, rows, dimensions and type,\n"
        "and what was skipped, such as a header or a column of labels. For a saved index\n"
        "it adds the kind, the metric and nprobe, and checks all of the file.\n",
    .examples = "  voisin info cloud.ply\n"
                "  voisin info base.voisin\n"
                "  voisin info vectors.tsv --columns 1-128\n",
    .options = CLI_TAKES(CLI_COLUMNS),
    .most_files = 1,
    .run = run,
};

static cli_status verify(const cli_options *options)
{
    const char *path = options->files[0];
    voisin_origin origin = {0};
    CLI_TRY(cli_check(verify_file(path, &origin)));
    cli_put_text(stdout, path, strlen(path));
    puts(origin.format == VOISIN_FORMAT_FAISS
             ? ": no damage found, but FAISS's format has no checksums"
             : ": no damage found");
    return CLI_DONE;
}

const cli_command cli_verify = {
    .name = "verify",
    .summary = "check a saved index for damage",
    .synopsis = "FILE",
    .description =
        "Checks every byte of a saved index, as loading it would, but keeps no rows, so\n"
        "FILE may be larger than memory. 'voisin search --mmap' checks only a small part.\n",
    .examples = "  voisin verify base.voisin\n",
    .most_files = 1,
    .run = verify,
};
