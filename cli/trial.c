#include "trial.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "input.h"
#include "progress.h"
#include "room.h"

#define WARM_UPS 2

typedef struct race {
    const cli_rig *rig;
    const cli_trial *trial;
    pthread_rwlock_t gate; /* Held until every thread exists. */
    double start;
    _Atomic int64_t next_call;
    atomic_bool failed;
    char problem[1024]; /* Of the first thread that failed. */
} race;

typedef struct sample {
    float wall, device; /* Milliseconds. */
} sample;

typedef struct runner {
    race *shared;
    pthread_t thread;
    voisin_progress progress;
    voisin_searcher *searcher;
    voisin_event *before, *after;
    voisin_array ids, distances; /* For one batch. */
    sample *samples;
    size_t sample_count, sample_room;
    int64_t calls, queries;
} runner;

static size_t bytes_of(const voisin_array *array, int64_t rows)
{
    return (size_t)rows * (size_t)array->cols * voisin_type_size(array->type);
}

static voisin_range range_of(const voisin_array *array)
{
    return (voisin_range){array->buffer, 0, bytes_of(array, array->rows)};
}

static voisin_array slice(voisin_array array, int64_t first, int64_t rows)
{
    array.offset = bytes_of(&array, first);
    array.rows = rows;
    return array;
}

static cli_status create_array(voisin_device *device, voisin_type type, int64_t rows, int64_t cols,
                               voisin_array *out)
{
    *out = voisin_array_in(type, NULL, rows, cols);
    voisin_buffer_params params = {.size = bytes_of(out, rows)};
    return cli_check(voisin_buffer_create(device, &params, &out->buffer));
}

/* Waits for the stream even after a failure, since it may be using the caller's memory. */
static cli_status finish(voisin_stream *stream, voisin_status status)
{
    cli_status result = cli_check(status);
    status = voisin_stream_synchronize(stream);
    return result == CLI_DONE ? cli_check(status) : result;
}

cli_status cli_rig_open(cli_rig *rig, voisin_device *device, voisin_index *index,
                        voisin_array queries, int64_t k)
{
    rig->device = device;
    voisin_array found = voisin_array_i64(NULL, queries.rows, k);
    CLI_TRY(cli_array_allocate(&found, "the results"));
    rig->found = found.data;
    CLI_TRY(cli_check(voisin_searcher_create(index, NULL, &rig->searcher)));
    CLI_TRY(create_array(device, VOISIN_TYPE_I64, queries.rows, k, &rig->ids));
    CLI_TRY(create_array(device, queries.type, queries.rows, queries.cols, &rig->queries));

    voisin_array packed = voisin_array_of(queries.type, NULL, queries.rows, queries.cols);
    CLI_TRY(cli_array_allocate(&packed, "the queries"));
    for (int64_t row = 0; row < queries.rows; row++)
        memcpy((char *)packed.data + bytes_of(&packed, row), cli_row(&queries, row),
               bytes_of(&packed, 1));
    voisin_stream *stream = voisin_searcher_stream(rig->searcher);
    cli_status status =
        finish(stream, voisin_buffer_write(stream, range_of(&rig->queries), packed.data));
    free(packed.data);
    return status;
}

void cli_rig_close(cli_rig *rig)
{
    voisin_searcher_release(rig->searcher);
    voisin_buffer_release(rig->queries.buffer, NULL);
    voisin_buffer_release(rig->ids.buffer, NULL);
    free(rig->found);
}

static voisin_status time_call(runner *self, voisin_array queries, voisin_array ids, sample *out)
{
    voisin_search_params params = {
        .queries = queries,
        .k = ids.cols,
        .out_ids = ids,
        .out_distances = slice(self->distances, 0, queries.rows),
        .nprobe = self->shared->trial->nprobe,
        .stream = voisin_searcher_stream(self->searcher),
    };
    double start = cli_now(), on_device = 0;
    voisin_status status = voisin_event_record(self->before, params.stream);
    if (status == VOISIN_OK)
        status = voisin_searcher_search(self->searcher, &params);
    if (status == VOISIN_OK)
        status = voisin_event_record(self->after, params.stream);
    if (status == VOISIN_OK)
        status = voisin_event_elapsed(self->before, self->after, &on_device);
    *out = (sample){(float)(1e3 * (cli_now() - start)), (float)on_device};
    return status;
}

static cli_status prepare(runner *self)
{
    const cli_rig *rig = self->shared->rig;
    int64_t batch = self->shared->trial->batch;
    voisin_event_params timed = {.timed = true};
    CLI_TRY(cli_check(voisin_searcher_clone(rig->searcher, &self->searcher)));
    CLI_TRY(cli_check(voisin_event_create(rig->device, &timed, &self->before)));
    CLI_TRY(cli_check(voisin_event_create(rig->device, &timed, &self->after)));
    CLI_TRY(create_array(rig->device, VOISIN_TYPE_I64, batch, rig->ids.cols, &self->ids));
    CLI_TRY(create_array(rig->device, VOISIN_TYPE_F32, batch, rig->ids.cols, &self->distances));
    sample ignored;
    for (int i = 0; i < WARM_UPS; i++)
        CLI_TRY(cli_check(time_call(self, slice(rig->queries, 0, batch), self->ids, &ignored)));
    return CLI_DONE;
}

static void dismiss(runner *self)
{
    voisin_stream *stream = self->searcher ? voisin_searcher_stream(self->searcher) : NULL;
    voisin_buffer_release(self->ids.buffer, stream);
    voisin_buffer_release(self->distances.buffer, stream);
    voisin_event_release(self->before);
    voisin_event_release(self->after);
    voisin_searcher_release(self->searcher);
    free(self->samples);
}

static bool keep(runner *self, sample taken)
{
    if (self->sample_count == self->sample_room) {
        self->sample_room = 2 * self->sample_room + 4096;
        sample *larger = realloc(self->samples, self->sample_room * sizeof *larger);
        if (!larger)
            return false;
        self->samples = larger;
    }
    self->samples[self->sample_count++] = taken;
    return true;
}

/* The threads share out the calls. The first pass over the queries leaves its ids for the recall,
 * and may end in a short batch; later passes repeat the whole batches. */
static void *run_calls(void *argument)
{
    runner *self = argument;
    race *shared = self->shared;
    const cli_rig *rig = shared->rig;
    int64_t count = rig->queries.rows, batch = shared->trial->batch;
    int64_t pass = (count + batch - 1) / batch;
    pthread_rwlock_rdlock(&shared->gate);
    pthread_rwlock_unlock(&shared->gate);

    while (!shared->failed) {
        int64_t call = shared->next_call++;
        if (call >= pass && cli_now() - shared->start >= rig->seconds)
            break;
        int64_t first = batch * (call < pass ? call : call % (count / batch));
        int64_t rows = count - first < batch ? count - first : batch;
        voisin_array ids = call < pass ? slice(rig->ids, first, rows) : self->ids;
        sample taken;
        voisin_status status = time_call(self, slice(rig->queries, first, rows), ids, &taken);
        bool kept = status == VOISIN_OK && (rows < batch || keep(self, taken));
        if (!kept && !atomic_exchange(&shared->failed, true))
            snprintf(shared->problem, sizeof shared->problem, "%s",
                     status == VOISIN_OK ? "out of memory for the timings" : voisin_last_error());
        self->calls++;
        self->queries += rows;
        if (self->progress.report)
            self->progress.report(
                self->progress.user,
                fmin((double)call / (double)pass, (cli_now() - shared->start) / rig->seconds));
    }
    return NULL;
}

/* The caller's thread is the first runner. */
static cli_status run_all(race *shared, runner *runners, double *seconds)
{
    int64_t started = 1;
    int code = 0;
    pthread_rwlock_wrlock(&shared->gate);
    while (started < shared->trial->threads &&
           !(code = pthread_create(&runners[started].thread, NULL, run_calls, &runners[started])))
        started++;
    shared->failed = code != 0;
    runners[0].progress = cli_progress_start("timing");
    shared->start = cli_now();
    pthread_rwlock_unlock(&shared->gate);
    run_calls(&runners[0]);
    for (int64_t i = 1; i < started; i++)
        pthread_join(runners[i].thread, NULL);
    *seconds = cli_now() - shared->start;
    cli_progress_clear();
    if (code)
        return cli_fail("cannot start a thread: %s", strerror(code));
    return shared->failed ? cli_fail("%s", shared->problem) : CLI_DONE;
}

static int compare_floats(const void *left, const void *right)
{
    float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

static cli_spread spread_of(float *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_floats);
    return (cli_spread){.median = ((double)values[(count - 1) / 2] + values[count / 2]) / 2,
                        .p99 = values[(99 * count + 99) / 100 - 1]};
}

static cli_status summarize(cli_trial *trial, const runner *runners, double seconds)
{
    voisin_array times = voisin_array_f32(NULL, 2, 0);
    for (const runner *each = runners; each < runners + trial->threads; each++) {
        times.cols += (int64_t)each->sample_count;
        trial->calls += each->calls;
        trial->queries_per_second += (double)each->queries / seconds;
    }
    CLI_TRY(cli_array_allocate(&times, "the timings"));
    float *wall = times.data, *device = wall + times.cols;
    size_t count = 0;
    for (const runner *each = runners; each < runners + trial->threads; each++)
        for (size_t i = 0; i < each->sample_count; i++, count++) {
            wall[count] = each->samples[i].wall;
            device[count] = each->samples[i].device;
        }
    trial->wall = spread_of(wall, count);
    trial->device = spread_of(device, count);
    free(times.data);
    return CLI_DONE;
}

static cli_status measure(cli_rig *rig, cli_trial *trial, race *shared, runner *runners)
{
    /* Ids that a trial failed to write must not be the last one's. */
    voisin_stream *stream = voisin_searcher_stream(rig->searcher);
    CLI_TRY(finish(stream, voisin_buffer_fill(stream, range_of(&rig->ids), UINT32_MAX)));
    runner *next = runners;
    do {
        next->shared = shared;
        CLI_TRY(prepare(next));
    } while (++next < runners + trial->threads);
    double seconds;
    CLI_TRY(run_all(shared, runners, &seconds));
    CLI_TRY(summarize(trial, runners, seconds));
    return finish(stream, voisin_buffer_read(stream, rig->found, range_of(&rig->ids)));
}

cli_status cli_trial_run(cli_rig *rig, cli_trial *trial)
{
    race shared = {.rig = rig, .trial = trial, .gate = PTHREAD_RWLOCK_INITIALIZER};
    runner *runners = calloc((size_t)trial->threads, sizeof *runners);
    if (!runners)
        return cli_fail("out of memory");
    cli_status status = measure(rig, trial, &shared, runners);
    for (int64_t i = 0; i < trial->threads; i++)
        dismiss(&runners[i]);
    free(runners);
    pthread_rwlock_destroy(&shared.gate);
    return status;
}
