/* Parses and explains the options of every subcommand, from one table.
 *
 * getopt_long is not used because it accepts any unambiguous prefix of an option: adding an option
 * could then break a script that used a prefix. */
#include "options.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "os.h"

#define HELP_INDENT 22
#define MOST_THREADS 1024
#define MOST_ROUNDS 1000000

/* Parses the first `size` characters of `text`, which is the value of the option `name`. */
static cli_status parse_integer(const char *name, const char *text, int size, int64_t least,
                                int64_t most, int64_t *out)
{
    char *end;
    errno = 0;
    long long value = strtoll(text, &end, 10);
    if (end == text || end != text + size || value < least)
        return cli_misuse("%s takes a whole number from %" PRId64 ", not '%.*s'", name, least, size,
                          text);
    if (errno || value > most)
        return cli_misuse("%s is at most %" PRId64 ", not %.*s", name, most, size, text);
    *out = value;
    return CLI_DONE;
}

static cli_status parse_count(const char *name, const char *text, int64_t most, int64_t *count)
{
    return parse_integer(name, text, (int)strlen(text), 1, most, count);
}

static cli_status parse_list(const char *name, const char *text, int64_t most, cli_list *list)
{
    do {
        if (list->count == CLI_MOST_VALUES)
            return cli_misuse("%s takes at most %d values", name, CLI_MOST_VALUES);
        int size = (int)strcspn(text, ",");
        CLI_TRY(parse_integer(name, text, size, 1, most, &list->values[list->count++]));
        text += size;
    } while (*text++);
    return CLI_DONE;
}

static bool parse_number(const char *text, double *value)
{
    char *end;
    *value = strtod(text, &end);
    return end != text && !*end && !isnan(*value);
}

/* In the order of voisin_metric. */
static const char *const metric_names[] = {"l2", "ip", "cosine", "euclidean", "hamming", NULL};

const char *cli_metric_name(voisin_metric metric)
{
    return metric_names[metric];
}

int cli_dims_per_column(voisin_metric metric)
{
    return metric == VOISIN_METRIC_HAMMING ? 8 : 1;
}

bool cli_is_similarity(voisin_metric metric)
{
    return metric == VOISIN_METRIC_IP || metric == VOISIN_METRIC_COSINE;
}

const char *cli_split_name(voisin_split split)
{
    return split == VOISIN_SPLIT_AUTO ? NULL : split == VOISIN_SPLIT_SHARDS ? "shards" : "replicas";
}

static cli_status parse_k(const char *text, cli_options *options)
{
    return parse_count("-k", text, INT64_MAX, &options->k);
}

static cli_status parse_radius(const char *text, cli_options *options)
{
    if (!parse_number(text, &options->radius))
        return cli_misuse("--radius takes a number, not '%s'", text);
    return CLI_DONE;
}

static cli_status parse_metric(const char *text, cli_options *options)
{
    for (options->metric = 0; metric_names[options->metric]; options->metric++)
        if (strcasecmp(text, cli_metric_name(options->metric)) == 0)
            return CLI_DONE;
    return cli_misuse("--metric is l2, euclidean, ip, cosine or hamming, not '%s'", text);
}

/* A dimension that the spec allows: PQ's number of parts must divide it. */
static int64_t suitable_dim(const char *spec)
{
    for (const char *at = spec; (at = strpbrk(at, "Pp")); at++)
        if (at[1] == 'Q' || at[1] == 'q') {
            int64_t parts = strtoll(at + 2, NULL, 10);
            return parts >= 1 && parts <= VOISIN_MAX_DIM ? parts : 1;
        }
    return 1;
}

/* Only the library can parse a spec, so check it by creating an empty index, which is cheap. */
static cli_status parse_index(const char *text, cli_options *options)
{
    voisin_device *device;
    if (voisin_device_open("cpu", &(voisin_device_params){.threads = 1}, &device) != VOISIN_OK)
        return cli_fail("%s", voisin_last_error());
    voisin_index *index;
    voisin_index_params params = {.dim = suitable_dim(text), .spec = text};
    voisin_status status = voisin_index_create(device, &params, &index);
    if (status == VOISIN_OK)
        status = voisin_index_describe(index, &options->kind);
    cli_status result =
        status == VOISIN_OK ? CLI_DONE : cli_misuse("--index: %s", voisin_last_error());
    voisin_index_release(index);
    voisin_device_release(device);
    return result;
}

static cli_status parse_nprobe(const char *text, cli_options *options)
{
    return parse_count("--nprobe", text, INT64_MAX, &options->nprobe);
}

static cli_status parse_ef(const char *text, cli_options *options)
{
    return parse_count("--ef", text, INT64_MAX, &options->ef);
}

static cli_status parse_efs(const char *text, cli_options *options)
{
    return parse_list("--ef", text, INT64_MAX, &options->efs);
}

static cli_status parse_recalls(const char *text, cli_options *options)
{
    char *end;
    do {
        if (options->recall_count == CLI_MOST_VALUES)
            return cli_misuse("--recall takes at most %d values", CLI_MOST_VALUES);
        double recall = options->recalls[options->recall_count++] = strtod(text, &end);
        if ((*end && *end != ',') || !(recall > 0 && recall <= 1))
            return cli_misuse("--recall takes a number above 0 and up to 1, not '%.*s'",
                              (int)strcspn(text, ","), text);
        text = end + 1;
    } while (*end);
    return CLI_DONE;
}

static cli_status parse_recall(const char *text, cli_options *options)
{
    return strchr(text, ',') ? cli_misuse("--recall takes one number, not '%s'", text)
                             : parse_recalls(text, options);
}

const char *cli_refine_on_name(voisin_refine_on refine_on)
{
    static const char *const names[] = {NULL, "device", "host", "disk"};
    return names[refine_on];
}

static cli_status parse_refine_on(const char *text, cli_options *options)
{
    for (options->refine_on = VOISIN_REFINE_ON_DEVICE; options->refine_on <= VOISIN_REFINE_ON_DISK;
         options->refine_on++)
        if (strcasecmp(text, cli_refine_on_name(options->refine_on)) == 0)
            return CLI_DONE;
    return cli_misuse("--refine-on is device, host or disk, not '%s'", text);
}

static cli_status parse_mode(const char *text, cli_options *options)
{
    options->throughput = strcasecmp(text, "throughput") == 0;
    if (!options->throughput && strcasecmp(text, "latency") != 0)
        return cli_misuse("--mode is latency or throughput, not '%s'", text);
    return CLI_DONE;
}

static cli_status parse_nprobes(const char *text, cli_options *options)
{
    return parse_list("--nprobe", text, INT64_MAX, &options->nprobes);
}

static cli_status parse_batches(const char *text, cli_options *options)
{
    return parse_list("--batch", text, INT64_MAX, &options->batches);
}

static cli_status parse_thread_counts(const char *text, cli_options *options)
{
    return parse_list("--threads", text, MOST_THREADS, &options->thread_counts);
}

static cli_status parse_seconds(const char *text, cli_options *options)
{
    if (!parse_number(text, &options->seconds) || options->seconds < 0 || isinf(options->seconds))
        return cli_misuse("--seconds takes a number from 0, not '%s'", text);
    return CLI_DONE;
}

static cli_status parse_rounds(const char *text, cli_options *options)
{
    return parse_count("--rounds", text, MOST_ROUNDS, &options->rounds);
}

static cli_status parse_tolerance(const char *text, cli_options *options)
{
    if (!parse_number(text, &options->tolerance) || options->tolerance < 0 ||
        options->tolerance >= 1)
        return cli_misuse("--tolerance takes a number from 0 to below 1, not '%s'", text);
    return CLI_DONE;
}

static cli_status parse_restarts(const char *text, cli_options *options)
{
    return parse_count("--restarts", text, MOST_ROUNDS, &options->restarts);
}

static cli_status parse_first_row(const char *text, cli_options *options)
{
    return parse_integer("--start", text, (int)strlen(text), 0, INT64_MAX, &options->first_row);
}

static cli_status parse_seed(const char *text, cli_options *options)
{
    int64_t seed;
    CLI_TRY(parse_integer("--seed", text, (int)strlen(text), 0, INT64_MAX, &seed));
    options->seed = (uint64_t)seed;
    return CLI_DONE;
}

static cli_status parse_split(const char *text, cli_options *options)
{
    for (options->split = VOISIN_SPLIT_REPLICAS; options->split <= VOISIN_SPLIT_SHARDS;
         options->split++)
        if (strcasecmp(text, cli_split_name(options->split)) == 0)
            return CLI_DONE;
    return cli_misuse("--split is replicas or shards, not '%s'", text);
}

static cli_status parse_threads(const char *text, cli_options *options)
{
    int64_t threads;
    CLI_TRY(parse_count("--threads", text, MOST_THREADS, &threads));
    options->threads = (int)threads;
    return CLI_DONE;
}

static cli_status parse_memory(const char *text, cli_options *options)
{
    static const char units[] = "KkMmGgTt";
    char *end;
    double bytes = strtod(text, &end);
    bool decimal = end > text && end == text + strspn(text, "0123456789.");
    end += *end == ' ';
    const char *unit = *end ? strchr(units, *end) : NULL;
    if (unit) {
        bytes = ldexp(bytes, 10 * (int)(1 + (unit - units) / 2));
        end++;
    }
    bool ends = !*end || strcasecmp(end, "B") == 0 || (unit && strcasecmp(end, "iB") == 0);
    if (!decimal || !ends || bytes < 1 || bytes >= (double)SIZE_MAX)
        return cli_misuse("--memory takes a size such as 700M or 1.5G, not '%s'", text);
    options->memory = (size_t)bytes;
    return CLI_DONE;
}

typedef struct cli_option_spec {
    const char *name;
    const char *alias;
    const char *value; /* The value's name in the help, or NULL for a flag. */
    /* Stores the value in its field of `options`, or reports what is wrong with it. */
    cli_status (*parse)(const char *text, cli_options *options);
    const char *help;
} cli_option_spec;

static const cli_option_spec specs[CLI_OPTION_COUNT] = {
    [CLI_K] = {"-k", NULL, "K", parse_k, "how many neighbours to find for each query"},
    [CLI_CLUSTERS] = {"-k", NULL, "K", parse_k, "how many clusters to find"},
    [CLI_SAMPLES] = {"-k", NULL, "K", parse_k, "how many rows to choose"},
    [CLI_RADIUS] = {"--radius", NULL, "R", parse_radius,
                    "only rows at a distance below R, which for l2 is\n"
                    "squared, or with a similarity above it"},
    [CLI_METRIC] = {"--metric", NULL, "M", parse_metric,
                    "l2 (squared distance; the default), euclidean (the\n"
                    "distance itself), ip, cosine, or hamming (on bits\n"
                    "packed in uint8)"},
    [CLI_EXCLUDE_SELF] = {"--exclude-self", NULL, NULL, NULL,
                          "without QUERIES: a row is not its own neighbour"},
    [CLI_ALLOW] = {"--allow", NULL, "IDS", NULL,
                   "search only these ids: a list such as 7,100-199,5000-,\n"
                   "or a .npy, .ivecs, .ibin or text file of them"},
    [CLI_DENY] = {"--deny", NULL, "IDS", NULL, "search all but these ids"},
    [CLI_ALLOW_EACH] = {"--allow-each", NULL, "FILE", NULL,
                        "as --allow, with a line or a row for each query"},
    [CLI_DENY_EACH] = {"--deny-each", NULL, "FILE", NULL,
                       "as --deny, with a line or a row for each query"},
    [CLI_IDS] = {"--ids", NULL, "IDS", NULL,
                 "the id of each of ROWS, in order: a list such as\n"
                 "7,100-199, or a .npy, .ivecs, .ibin or text file"},
    [CLI_REMOVE] = {"--remove", NULL, "IDS", NULL, "remove the rows that have these ids"},
    [CLI_INDEX] = {"--index", NULL, "SPEC", parse_index,
                   "Auto, which chooses for the size and the device. Or\n"
                   "Flat (exact), SQfp16 (float16 rows), or codes: SQ8,\n"
                   "RaBitQ1, 2, 4 or 8, PQ32. Any may be in lists, as in\n"
                   "IVF1024,Flat, or IVF1024_Spill,Flat for two lists a row.\n"
                   "Codes may have whole rows to rerank from,\n"
                   "as in 'RaBitQ4,Refine(Flat)' or 'SQ8,Refine(SQfp16)'.\n"
                   "Graph32 is a graph, for single queries on a CPU"},
    [CLI_NPROBE] = {"--nprobe", NULL, "N", parse_nprobe,
                    "the lists of an IVF index that a query looks in\n"
                    "(default: as saved, else enough for a recall of 0.95)"},
    [CLI_RECALL] = {"--recall", NULL, "R", parse_recall,
                    "the recall to aim at, in place of --nprobe; 1 is exact\n"
                    "if the index keeps whole rows. Codes alone reach less\n"
                    "than they aim at (default: 0.95)"},
    [CLI_EF] = {"--ef", NULL, "N", parse_ef,
                "the rows that a search of a graph keeps as it walks\n"
                "(default: as saved, else enough for a recall of 0.95)"},
    [CLI_MODE] = {"--mode", NULL, "MODE", parse_mode,
                  "latency (one caller; the default) or throughput"},
    [CLI_NPROBES] = {"--nprobe", NULL, "LIST", parse_nprobes,
                     "the lists to look in, for IVF (default: 1,4,16,64,256)"},
    [CLI_EFS] = {"--ef", NULL, "LIST", parse_efs,
                 "the rows to keep, for a graph (default: 16,32,64,128,256)"},
    [CLI_RECALLS] = {"--recall", NULL, "LIST", parse_recalls,
                     "the recalls to aim at, in place of --nprobe (default\n"
                     "for Refine without lists: 0.95,0.99,1)"},
    [CLI_BATCHES] = {"--batch", NULL, "LIST", parse_batches,
                     "the queries in a call, as in 1,100 (default: 1, and for\n"
                     "latency all of them too)"},
    [CLI_THREAD_COUNTS] = {"--threads", NULL, "LIST", parse_thread_counts,
                           "throughput: the callers, as in 1,4,16; latency: the CPU\n"
                           "threads of the one caller (default: one per core)"},
    [CLI_TRUTH] = {"--truth", NULL, "FILE", NULL,
                   "each query's true ids (default: from an exact search)"},
    [CLI_SECONDS] = {"--seconds", NULL, "S", parse_seconds,
                     "the least time to run each line for (default: 1)"},
    [CLI_ROUNDS] = {"--rounds", NULL, "N", parse_rounds,
                    "the most rounds to run; it stops once no centroid moves\n(default: 20)"},
    [CLI_TOLERANCE] = {"--tolerance", NULL, "T", parse_tolerance,
                       "also stop once a round gains no more than this share"},
    [CLI_START] = {"--start", NULL, "START", NULL,
                   "a file of first centroids, or random for K of the rows\n"
                   "(default: spread over the rows' clusters)"},
    [CLI_FIRST_ROW] = {"--start", NULL, "ROW", parse_first_row,
                       "the first row to choose (default: 0)"},
    [CLI_RESTARTS] = {"--restarts", NULL, "N", parse_restarts,
                      "run N times, and keep the best (default: 1)"},
    [CLI_WEIGHTS] = {"--weights", NULL, "FILE", NULL, "how many times each row counts"},
    [CLI_SEED] = {"--seed", NULL, "N", parse_seed, "picks the first centroids (default: 0)"},
    [CLI_OUTPUT] = {"--output", "-o", "IDS", NULL,
                    "write the ids to a .npy, .ivecs or .ibin file, or the\n"
                    "whole table to a .csv file, instead of printing it"},
    [CLI_INDEX_OUTPUT] = {"--output", "-o", "FILE", NULL,
                          "where to save it; a .faiss file gets FAISS's format"},
    [CLI_CENTROIDS] = {"--output", "-o", "FILE", NULL,
                       "write the centroids to a .npy, .fvecs, .fbin or .csv\n"
                       "file instead of printing them"},
    [CLI_SAMPLE_OUTPUT] = {"--output", "-o", "ROWS", NULL,
                           "write the positions to a .npy, .ivecs, .ibin or .csv\n"
                           "file instead of printing them"},
    [CLI_LABELS] = {"--labels", NULL, "FILE", NULL,
                    "write each row's cluster to a .npy, .ivecs, .ibin or\n"
                    ".csv file"},
    [CLI_DISTANCES] = {"--distances", NULL, "FILE", NULL,
                       "write the distances to a .npy, .fvecs, .fbin or .csv file"},
    [CLI_COLUMNS] = {"--columns", NULL, "LIST", NULL,
                     "the columns to read from each file, counted from 1, as\n"
                     "in 1-128, 1-3,7 or 2- (default: all but ids and labels)"},
    [CLI_MMAP] = {"--mmap", NULL, NULL, NULL,
                  "search a saved BASE in place, on the CPU, without\n"
                  "loading it or checking its rows. A GPU loads the codes\n"
                  "of an index with Refine, and leaves its rows in place"},
    [CLI_REFINE_ON] = {"--refine-on", NULL, "WHERE", parse_refine_on,
                       "where Refine's whole rows are: device, host, or disk\n"
                       "($TMPDIR, else /var/tmp). Default: as saved, else the\n"
                       "first of those where they fit in half the memory"},
    [CLI_OMIT_DERIVED] = {"--omit-derived", NULL, NULL, NULL,
                          "a smaller file, which 'search --mmap' opens more slowly"},
    [CLI_DEVICE] = {"--device", NULL, "D", NULL,
                    "cpu, cuda:N, vulkan:N, auto, all (every GPU) or a list\n"
                    "such as cuda:0,cuda:1 (default: $VOISIN_DEVICE, else\n"
                    "cpu for a small job and auto for a large one)"},
    [CLI_SPLIT] = {"--split", NULL, "HOW", parse_split,
                   "over several devices: replicas (each has all the rows)\n"
                   "or shards (default: replicas if the rows fit)"},
    [CLI_MEMORY] = {"--memory", NULL, "SIZE", parse_memory,
                    "the most memory to take on a device, as in 700M or 1.5G"},
    [CLI_THREADS] = {"--threads", NULL, "N", parse_threads,
                     "CPU threads (default: one per core, within\n"
                     "OMP_NUM_THREADS and a container's quota)"},
    [CLI_JSON] = {"--json", NULL, NULL, NULL, "print one JSON object instead of text"},
};

/* Whether the argument is `name`, alone or with a value, as in "--metric=ip" and "-k10". */
static bool matches(const char *argument, const char *name, const char **value)
{
    if (!name || strncmp(argument, name, strlen(name)) != 0)
        return false;
    const char *rest = argument + strlen(name);
    *value = *rest == '=' ? rest + 1 : *rest ? rest : NULL;
    return !*rest || *rest == '=' || name[1] != '-';
}

/* `next` is the following argument, or NULL. Sets `*used_next` if that was the option's value. */
static cli_status parse_option(const cli_command *command, const char *argument, const char *next,
                               cli_options *options, bool *used_next)
{
    const char *value = NULL;
    int option = 0;
    while (option < CLI_OPTION_COUNT && !((command->options & CLI_TAKES(option)) &&
                                          (matches(argument, specs[option].name, &value) ||
                                           matches(argument, specs[option].alias, &value))))
        option++;
    if (option == CLI_OPTION_COUNT)
        return cli_misuse("%s has no option '%s'", command->name, argument);

    const cli_option_spec *spec = &specs[option];
    if (options->text[option])
        return cli_misuse("%s is given twice", spec->name);
    if (!spec->value && value)
        return cli_misuse("%s takes no value", spec->name);
    *used_next = spec->value && !value && next && strncmp(next, "--", 2) != 0;
    if (*used_next)
        value = next;
    if (spec->value && (!value || !*value))
        return cli_misuse("%s needs a value", spec->name);
    options->text[option] = value ? value : spec->name;
    return spec->parse ? spec->parse(value, options) : CLI_DONE;
}

const char *cli_option_name(cli_option option)
{
    return specs[option].name;
}

cli_status cli_options_parse(const cli_command *command, int count, char **arguments,
                             cli_options *options)
{
    *options = (cli_options){.files = arguments};
    bool only_files = false;
    for (int i = 0; i < count; i++) {
        char *argument = arguments[i];
        if (!only_files && strcmp(argument, "--") == 0) {
            only_files = true;
        } else if (!only_files && argument[0] == '-' && argument[1]) {
            bool used_next = false;
            CLI_TRY(parse_option(command, argument, i + 1 < count ? arguments[i + 1] : NULL,
                                 options, &used_next));
            i += used_next;
        } else if (options->file_count < command->most_files) {
            arguments[options->file_count++] = argument;
        } else {
            return cli_misuse("'%s' is one file too many", argument);
        }
    }
    if (options->file_count == 0 && !command->files_optional)
        return cli_misuse("%s needs a file", command->name);
    return CLI_DONE;
}

void cli_options_explain(uint64_t taken)
{
    for (int option = 0; option < CLI_OPTION_COUNT; option++) {
        const cli_option_spec *spec = &specs[option];
        if (!(taken & CLI_TAKES(option)))
            continue;
        int used = printf("  %s%s%s %s", spec->alias ? spec->alias : "", spec->alias ? ", " : "",
                          spec->name, spec->value ? spec->value : "");
        for (const char *line = spec->help; *line; used = 0) {
            int size = (int)strcspn(line, "\n");
            printf("%*s%.*s\n", HELP_INDENT - used, "", size, line);
            line += size + (line[size] == '\n');
        }
    }
    printf("%-*sshow this help\n", HELP_INDENT, "  -h, --help");
}

bool cli_device_named(const cli_options *options)
{
    const char *preferred = getenv("VOISIN_DEVICE");
    return options->text[CLI_DEVICE] || (preferred && *preferred);
}

cli_status cli_device_open(const cli_options *options, const char *name, voisin_device **out)
{
    voisin_device_params params = {.memory_budget = options->memory, .threads = options->threads};
    voisin_status status = voisin_device_open(name, &params, out);
    if (status == VOISIN_ERROR_INVALID)
        return cli_misuse("%s", voisin_last_error());
    CLI_TRY(cli_check(status));
    const voisin_device_info *gpu;
    for (int i = 0; (gpu = voisin_device_passed_over(*out, i)); i++) {
        if (strncmp(gpu->problem, gpu->name, strlen(gpu->name)) == 0)
            cli_say("not using %s", gpu->problem);
        else
            cli_say("not using %s (%s): %s", gpu->name, gpu->model, gpu->problem);
    }
    return CLI_DONE;
}
