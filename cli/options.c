/* Not getopt_long, which accepts any unambiguous prefix: scripts that used one would break whenever
 * an option was added. */
#include "options.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "command.h"

#define MOST_THREADS 1024
#define HELP_INDENT 22

typedef struct option_spec {
    const char *name;
    const char *alias;
    const char *value; /* What help calls it. NULL: the option is a flag. */
    cli_status (*parse)(const char *text, cli_options *options);
    const char *help;
} option_spec;

static cli_status parse_count(const char *name, const char *text, int64_t most, int64_t *count)
{
    char *end;
    errno = 0;
    long long value = strtoll(text, &end, 10);
    if (end == text || *end || value < 1)
        return cli_misuse("%s takes a whole number from 1, not '%s'", name, text);
    if (errno || value > most)
        return cli_misuse("%s is at most %" PRId64 ", not %s", name, most, text);
    *count = value;
    return CLI_DONE;
}

static cli_status parse_k(const char *text, cli_options *options)
{
    return parse_count("-k", text, INT64_MAX, &options->k);
}

static cli_status parse_threads(const char *text, cli_options *options)
{
    int64_t threads;
    CLI_TRY(parse_count("--threads", text, MOST_THREADS, &threads));
    options->threads = (int)threads;
    return CLI_DONE;
}

static cli_status parse_metric(const char *text, cli_options *options)
{
    static const char *const names[] = {
        [VOISIN_METRIC_L2] = "l2", [VOISIN_METRIC_IP] = "ip", [VOISIN_METRIC_COSINE] = "cosine"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (strcasecmp(text, names[i]) == 0) {
            options->metric = (voisin_metric)i;
            return CLI_DONE;
        }
    return cli_misuse("--metric is l2, ip or cosine, not '%s'", text);
}

static cli_status parse_index(const char *text, cli_options *options)
{
    (void)options;
    if (strcasecmp(text, "Flat") != 0)
        return cli_misuse("--index '%s' is not supported; the only kind is Flat", text);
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

static const option_spec specs[CLI_OPTION_COUNT] = {
    [CLI_K] = {"-k", NULL, "K", parse_k, "how many neighbours to find for each query"},
    [CLI_METRIC] = {"--metric", NULL, "M", parse_metric,
                    "l2 (squared distance; the default), ip or cosine"},
    [CLI_EXCLUDE_SELF] = {"--exclude-self", NULL, NULL, NULL,
                          "without QUERIES: a row is not its own neighbour"},
    [CLI_INDEX] = {"--index", NULL, "SPEC", parse_index, "Flat (exact search; the default)"},
    [CLI_OUTPUT] = {"--output", "-o", "IDS", NULL,
                    "write the ids to a .npy, .ivecs or .ibin file, or the\n"
                    "whole table to a .csv file, instead of printing it"},
    [CLI_DISTANCES] = {"--distances", NULL, "FILE", NULL,
                       "write the distances to a .npy, .fvecs, .fbin or .csv file"},
    [CLI_COLUMNS] = {"--columns", NULL, "LIST", NULL,
                     "the columns to read from each text file, counted from 1,\n"
                     "as in 1-128, 1-3,7 or 2- (default: those with numbers)"},
    [CLI_DEVICE] = {"--device", NULL, "D", NULL,
                    "cpu, cuda:N or auto (default: $VOISIN_DEVICE, else cpu\n"
                    "for a small job and auto for a large one)"},
    [CLI_MEMORY] = {"--memory", NULL, "SIZE", parse_memory,
                    "the most memory to take on the device, as in 700M or 1.5G"},
    [CLI_THREADS] = {"--threads", NULL, "N", parse_threads, "CPU threads (default: one per core)"},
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

/* `next` is the argument after this one, if any. Says whether it was used as the value. */
static cli_status parse_option(const cli_command *command, const char *argument, const char *next,
                               cli_options *options, bool *used_next)
{
    const char *value = NULL;
    int option = 0;
    while (option < CLI_OPTION_COUNT && !matches(argument, specs[option].name, &value) &&
           !matches(argument, specs[option].alias, &value))
        option++;
    if (option == CLI_OPTION_COUNT || !(command->options & CLI_TAKES(option)))
        return cli_misuse("%s has no option '%s'", command->name, argument);

    const option_spec *spec = &specs[option];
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

void cli_options_explain(unsigned taken)
{
    for (int option = 0; option < CLI_OPTION_COUNT; option++) {
        const option_spec *spec = &specs[option];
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
