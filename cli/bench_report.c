#include "bench_report.h"

#include <inttypes.h>
#include <string.h>

#include "json.h"
#include "values.h"

static void print_member(const char *name, const char *text)
{
    printf("  \"%s\": ", name);
    cli_json_text(text ? text : "");
    puts(",");
}

/* As it turned out. NULL on one device. */
static const char *split_of(const cli_job *job)
{
    voisin_index_info info;
    return voisin_index_describe(job->index, &info) == VOISIN_OK ? cli_split_name(info.split)
                                                                 : NULL;
}

static void begin_json(const cli_job *job, double build_seconds)
{
    const cli_options *options = job->options;
    puts("{");
    print_member("version", voisin_version());
    const voisin_device_info *device;
    for (int i = 0; (device = voisin_device_member(job->device, i)); i++) {
        printf("%s{\"name\": \"%s\", \"model\": ", i ? ", " : "  \"devices\": [", device->name);
        cli_json_text(device->model);
        putchar('}');
    }
    puts("],");
    print_member("split", split_of(job));
    print_member("mode", options->throughput ? "throughput" : "latency");
    print_member("index", job->spec);
    print_member("metric", cli_metric_name(job->metric));
    print_member("base", job->base->path);
    print_member("truth", options->text[CLI_TRUTH]);
    printf("  \"rows\": %" PRId64 ",\n  \"dimensions\": %" PRId64 ",\n  \"queries\": %" PRId64
           ",\n  \"k\": %" PRId64 ",\n",
           job->base->rows.rows, job->base->rows.cols, job->queries->rows.rows, options->k);
    if (job->as_saved)
        print_member("build_seconds", NULL);
    else
        printf("  \"build_seconds\": %.6g,\n", build_seconds);
    fputs("  \"runs\": [", stdout);
}

static void begin_table(const cli_job *job, double build_seconds)
{
    const char *split = split_of(job);
    printf("%s, %s, %s%son ", job->spec, cli_metric_name(job->metric), split ? split : "",
           split ? " " : "");
    const voisin_device_info *device;
    for (int i = 0; (device = voisin_device_member(job->device, i)); i++) {
        printf("%s%s (", i ? ", " : "", device->name);
        cli_put_text(stdout, device->model, strlen(device->model));
        putchar(')');
    }
    printf("\n%" PRId64 " rows x %" PRId64 ", %" PRId64 " queries, k = %" PRId64,
           job->base->rows.rows, job->base->rows.cols, job->queries->rows.rows, job->options->k);
    if (!job->as_saved)
        printf(", built in %.3f s", build_seconds);
    printf("\n\n%42s%19s%19s\n", "", "wall ms", "device ms");
    printf("%6s %7s %7s %7s %11s %9s %8s %9s %8s\n", "nprobe", "batch", "threads", "recall",
           "queries/s", "median", "p99", "median", "p99");
}

void cli_bench_begin(const cli_job *job, double build_seconds)
{
    if (job->options->text[CLI_JSON])
        begin_json(job, build_seconds);
    else
        begin_table(job, build_seconds);
    fflush(stdout);
}

void cli_bench_line(const cli_job *job, const cli_trial *trial, bool first)
{
    bool json = job->options->text[CLI_JSON];
    char nprobe[24];
    if (job->lists)
        snprintf(nprobe, sizeof nprobe, "%" PRId64, trial->nprobe);
    else
        snprintf(nprobe, sizeof nprobe, "%s", json ? "null" : "-");
    if (json)
        printf("%s\n    {\"nprobe\": %s, \"batch\": %" PRId64 ", \"threads\": %" PRId64
               ", \"recall\": %.9g, \"queries_per_second\": %.6g, \"calls\": %" PRId64
               ",\n     \"wall_ms\": {\"median\": %.6g, \"p99\": %.6g}"
               ", \"device_ms\": {\"median\": %.6g, \"p99\": %.6g}}",
               first ? "" : ",", nprobe, trial->batch, trial->threads, trial->recall,
               trial->queries_per_second, trial->calls, trial->wall.median, trial->wall.p99,
               trial->device.median, trial->device.p99);
    else
        printf("%6s %7" PRId64 " %7" PRId64 " %7.4f %11.0f %9.3f %8.3f %9.3f %8.3f\n", nprobe,
               trial->batch, trial->threads, trial->recall, trial->queries_per_second,
               trial->wall.median, trial->wall.p99, trial->device.median, trial->device.p99);
    fflush(stdout);
}

void cli_bench_end(const cli_job *job)
{
    if (job->options->text[CLI_JSON])
        puts("\n  ]\n}");
}
