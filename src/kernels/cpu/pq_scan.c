/* The CPU's scan of product-quantised codes. A task takes a run of visits (visits.h), and scores
 * each list a block at a time. One of four methods gives each row a sum in float32. The sum gives
 * the row's "merit", which is at least minus its key, and the rows whose merit reaches the query's
 * cutoff go to its shortlist (pq_shortlist.h). docs/internals/product-codes.md derives the bound.
 */
#include "base/checked.h"
#include "base/type.h"
#include "kernels/cpu/pass.h"
#include "kernels/cpu/pq_shortlist.h"
#include "kernels/cpu/visits.h"

#define BLOCK_ROWS VS_PQ_BLOCK_ROWS
#define PADDED_ROWS (BLOCK_ROWS + VS_COMPACT_STEP)
#define GROUP_FLOATS (48 << 10) /* Of a group's queries, which should stay in the L2 cache. */
#define MOST_GROUP_QUERIES 96
#define MOST_SLAB_QUERIES 16
#define TASKS_PER_THREAD 8
#define MOST_TASK_VISITS 2048

typedef enum pq_method {
    BY_SLABS,   /* 4-bit codes: a table of bytes, looked up by shuffles. */
    BY_TABLE,   /* A table of floats for each query. */
    BY_WEIGHTS, /* 8-bit codes of an even format are multiplied as numbers. */
    BY_PANELS,  /* Many queries: the rows are decoded once, and multiplied by them all. */
} pq_method;

/* Byte offsets into one thread's scratch. */
typedef struct pq_worker_layout {
    size_t queries, members, sums, floor, row, table, bytes, panel, end;
} pq_worker_layout;

/* A query's side of the merits in one list. */
typedef struct pq_member {
    vs_pq_terms terms;
    float doubt;          /* As in vs_merits. */
    const uint8_t *bytes; /* BY_SLABS: the table. */
    int shift;
} pq_member;

/* What the job keeps for each query, which starts as zeros. The query's shortlist follows it, and
 * then any table of bytes that does not depend on the list. */
typedef struct pq_query {
    bool prepared, integral; /* The latter as in vs_shortlisting. */
    pq_member member;        /* Without residuals, it is the same in every list. */
    vs_pq_rounding rounding;
} pq_query;

typedef struct pq_job {
    vs_cpu_batch batch;
    const vs_pq_level *level;
    vs_pq pq;
    const float *entries, *columns;
    bool own_tables; /* BY_SLABS: each visit has its own table. */
    bool integral;   /* BY_SLABS: a query of integers has integers as its keys. */
    pq_worker_layout at;
    pq_method method;
    char *states; /* Each query's pq_query. */
    size_t state_bytes;
    const vs_visit *visits;
    int64_t count, slices;
    vs_visit_runs runs;
} pq_job;

/* A group of queries in one list, on one thread. Only BY_PANELS and BY_SLABS have more than one. */
typedef struct pq_pass {
    const pq_job *job;
    int worker;
    float *queries, *sums, *floor, *row, *table, *panel;
    uint8_t *bytes;
    pq_member *members;
    const vs_visit *visits;
    int count;
    const float *origin;
    int32_t tabulated; /* The query that `table` is for, or -1. */
    float table_start; /* BY_WEIGHTS: the query's product with the first entry. */
    uint64_t counts[VS_COUNTS];
} pq_pass;

/* The rows at positions `first` to below `end` count. The arrays are padded to VS_COMPACT_STEP. */
typedef struct pq_block {
    const int32_t *rows;
    const float *terms;
    int first, end;
} pq_block;

static int most_members(const vs_scan *scan)
{
    int most =
        VS_MIN(VS_MAX(GROUP_FLOATS / scan->rows->pq.dim, VS_TILE_QUERIES), MOST_GROUP_QUERIES);
    return (int)VS_MIN(scan->rows->pq.bits == 4 ? MOST_SLAB_QUERIES : most, scan->queries.rows);
}

static pq_worker_layout lay_out_worker(const vs_scan *scan)
{
    vs_pq pq = scan->rows->pq;
    size_t group = (size_t)most_members(scan), dim = (size_t)pq.dim;
    pq_worker_layout at = {0};
    at.queries = vs_size_take(&at.end, group, dim * sizeof(float));
    at.members = vs_size_take(&at.end, group, sizeof(pq_member));
    at.sums = vs_size_take(&at.end, group * PADDED_ROWS, sizeof(float));
    at.floor = vs_size_take(&at.end, VS_SHORTLIST_MOST, sizeof(float));
    at.row = vs_size_take(&at.end, dim, sizeof(float));
    at.table = vs_size_take(&at.end, (size_t)pq.parts << (pq.even && pq.bits == 8 ? 0 : pq.bits),
                            sizeof(float));
    at.bytes = vs_size_take(&at.end, pq.bits == 4 ? group : 0, 2 * vs_pq_plane_bytes(pq));
    at.panel =
        vs_size_take(&at.end, group > 1 && pq.bits != 4 ? dim : 0, VS_PANEL_ROWS * sizeof(float));
    return at;
}

static size_t batch_bytes(const voisin_device *device, const vs_scan *scan)
{
    return vs_batch_bytes(device, scan, scan->queries.rows, lay_out_worker(scan).end);
}

static bool has_own_tables(const vs_rows *rows)
{
    return rows->pq.bits == 4 && rows->residual && rows->metric == VOISIN_METRIC_L2;
}

static size_t table_at(const vs_scan *scan)
{
    size_t list = vs_shortlist_bytes(VS_MIN(scan->output.k, scan->rows->stored.rows));
    return (size_t)vs_round_up((int64_t)(sizeof(pq_query) + list), 64);
}

static size_t state_bytes(const vs_scan *scan)
{
    bool tabled = scan->rows->pq.bits == 4 && !has_own_tables(scan->rows);
    return table_at(scan) + (tabled ? 2 * vs_pq_plane_bytes(scan->rows->pq) : 0);
}

static size_t states_bytes(const vs_scan *scan)
{
    return vs_size_mul((size_t)scan->queries.rows, state_bytes(scan));
}

size_t vs_cpu_pq_scan_bytes(const voisin_device *device, const vs_scan *scan)
{
    return vs_size_add(vs_size_add(batch_bytes(device, scan), states_bytes(scan)),
                       vs_visits_bytes(scan));
}

static pq_query *state_of(const pq_job *job, int64_t query)
{
    return (pq_query *)(job->states + (size_t)query * job->state_bytes);
}

static vs_cpu_query *query_of(const pq_pass *pass, int member)
{
    return &pass->job->batch.queries[pass->visits[member].query];
}

static vs_shortlisting shortlist_of(const pq_pass *pass, int64_t query)
{
    const vs_cpu_batch *batch = &pass->job->batch;
    return (vs_shortlisting){batch,
                             &batch->queries[query],
                             (vs_shortlist *)(state_of(pass->job, query) + 1),
                             state_of(pass->job, query)->integral,
                             pass->row,
                             .peaks = pass->floor};
}

static void fill_table(pq_pass *pass, const float *query)
{
    const pq_job *job = pass->job;
    const float *first = job->entries, *last = first + (size_t)UINT8_MAX * (size_t)job->pq.dim;
    pass->tabulated = pass->visits->query;
    if (job->method == BY_TABLE) {
        job->level->tabulate(job->pq, query, job->columns, pass->table);
        return;
    }
    for (int j = 0; j < job->pq.dim; j++)
        pass->table[j] = query[j] * ((last[j] - first[j]) / UINT8_MAX);
    pass->table_start = job->level->dot(query, first, job->pq.dim);
}

/* Gives the member a table of bytes, and returns its rounding. */
static vs_pq_rounding find_bytes(const pq_pass *pass, int member, const float *values,
                                 pq_member *made)
{
    const pq_job *job = pass->job;
    pq_query *state = state_of(job, pass->visits[member].query);
    uint8_t *bytes = job->own_tables ? pass->bytes + (size_t)member * 2 * vs_pq_plane_bytes(job->pq)
                                     : (uint8_t *)state + table_at(job->batch.scan);
    if (job->own_tables || !state->prepared)
        state->rounding =
            job->level->tabulate_bytes(job->pq, job->batch.rows->metric == VOISIN_METRIC_L2, values,
                                       job->columns, pass->table, bytes);
    made->bytes = bytes;
    made->shift = state->rounding.shift;
    return state->rounding;
}

/* Fills in what the method needs for one member. */
static pq_member prepare_member(pq_pass *pass, int member, double origin_norm)
{
    const pq_job *job = pass->job;
    const vs_cpu_query *own = query_of(pass, member);
    int dim = job->pq.dim;
    bool l2 = job->batch.rows->metric == VOISIN_METRIC_L2;
    float *query = pass->queries + (ptrdiff_t)member * dim, *gap = pass->row;
    if (own->values)
        memcpy(query, own->values, (size_t)dim * sizeof *query);
    for (int j = 0; j < dim && !own->values; j++)
        query[j] = (float)own->doubles[j];
    for (int j = 0; j < dim && l2; j++)
        gap[j] = query[j] - pass->origin[j];

    /* Minus the key is `constant` + `per_sum` * the query's product with the residual. */
    double constant =
        l2 ? -job->level->dot(gap, gap, dim) : job->level->dot(query, pass->origin, dim);
    double per_sum = l2 ? 2 : 1, reach = job->batch.rows->centroids->reach + 0x1p-60;
    double norm = sqrtf(job->level->dot(query, query, dim)) + 0x1p-60;
    double size = l2 ? (sqrt(-constant) + reach) * (norm + origin_norm + reach)
                     : norm * (origin_norm + reach);
    double slack = (dim + 32) * 0x1p-21 * size + 0x1p-100, doubt = 2 * slack;
    pq_member made = {.terms.constant = NAN};
    if (job->method == BY_SLABS) {
        vs_pq_rounding rounding = find_bytes(pass, member, l2 ? gap : query, &made);
        constant = (l2 ? 0 : constant) - rounding.least;
        per_sum = -rounding.step;
        doubt += rounding.missed;
    } else if (job->method != BY_PANELS) {
        if (pass->tabulated != pass->visits->query)
            fill_table(pass, query);
        constant += per_sum * pass->table_start;
    }
    if (size < 0x1p100 && own->gain < 0x1p40 && own->gain > 0x1p-40)
        made.terms = (vs_pq_terms){(float)((constant + slack) * own->gain),
                                   .per_sum = (float)(per_sum * own->gain)};
    made.doubt = (float)(doubt * own->gain);
    return made;
}

/* Adding 2^23 to a smaller number rounds it to an integer, and no larger one has a fraction. */
static bool are_integers(const float *values, int64_t count)
{
    for (int64_t first = 0; first < count; first += 64) {
        int others = 0;
        for (int64_t i = first; i < VS_MIN(first + 64, count); i++)
            others |= (fabsf(values[i]) + 0x1p23f) - 0x1p23f != fabsf(values[i]);
        if (others)
            return false;
    }
    return true;
}

/* BY_SLABS keeps what other visits of the query can use. */
static void prepare_members(pq_pass *pass)
{
    const pq_job *job = pass->job;
    pass->origin = vs_row_at(&job->batch.rows->centroids->origins, pass->visits->list);
    bool residual = job->batch.rows->residual;
    double norm = residual ? sqrtf(job->level->dot(pass->origin, pass->origin, job->pq.dim)) : 0;
    for (int member = 0; member < pass->count; member++) {
        if (job->method != BY_SLABS) {
            pass->members[member] = prepare_member(pass, member, norm);
            continue;
        }
        pq_query *state = state_of(job, pass->visits[member].query);
        vs_batch_lock(&job->batch, query_of(pass, member));
        if (residual || !state->prepared)
            state->member = prepare_member(pass, member, norm);
        const float *values = query_of(pass, member)->values;
        if (job->integral && !state->prepared)
            state->integral = values && are_integers(values, job->pq.dim) &&
                              state->member.doubt < 1 && !isnan(state->member.terms.constant);
        state->prepared = true;
        pass->members[member] = state->member;
        vs_batch_unlock(query_of(pass, member));
    }
}

/* `merits` has the block's sums, and space to pad them. */
static void offer_block(pq_pass *pass, int member, pq_block block, float *merits)
{
    const vs_cpu_query *query = query_of(pass, member);
    vs_pq_terms terms = pass->members[member].terms;
    *(pass->job->batch.rows->metric == VOISIN_METRIC_L2 ? &terms.offsets : &terms.gains) =
        block.terms;
    if (!query->finite ||
        !pass->job->level->find_merits(terms, -(float)vs_query_cutoff(query),
                                       (int)vs_round_up(block.end, VS_PQ_LOOKUP_ROWS), merits))
        return;
    for (int at = 0; at < block.first; at++)
        merits[at] = -INFINITY;
    for (int at = block.end; at % VS_COMPACT_STEP; at++)
        merits[at] = -INFINITY;
    vs_shortlisting access = shortlist_of(pass, pass->visits[member].query);
    vs_shortlist_offer(&access, (vs_merits){merits, block.rows, terms.gains, block.end,
                                            pass->members[member].doubt});
    pass->counts[VS_COUNT_RERANKED] += access.reranked;
}

static bool stops(const pq_pass *pass)
{
    return vs_poller_stops(pass->job->batch.poller, pass->worker);
}

/* The highest sum whose merit can reach the cutoff, for a row whose gain is within `gains`. */
static uint32_t limit_of(vs_pq_terms terms, double cutoff, const float gains[2])
{
    double limit = (terms.constant + cutoff / gains[cutoff < 0]) / -terms.per_sum;
    return limit < 0x1p30 ? (uint32_t)VS_MAX(limit, 0) + 1 : UINT32_MAX;
}

/* The lowest and the highest of a block's gains. Their bits sort as they do, and NaN's are last. */
static void find_gains(pq_block block, float gains[2])
{
    uint32_t low = UINT32_MAX, high = 0;
    for (int at = block.first; at < block.end; at++) {
        low = VS_MIN(low, vs_float_bits(block.terms[at]));
        high = VS_MAX(high, vs_float_bits(block.terms[at]));
    }
    gains[1] = vs_float_from_bits(high);
    gains[0] = isnan(gains[1]) ? NAN : vs_float_from_bits(low);
}

/* Offers each run of the slabs that have their sums. */
static void offer_slabs(pq_pass *pass, int member, pq_block block, const vs_slab_query *query)
{
    _Static_assert(VS_COMPACT_STEP <= 2 * VS_PQ_SLAB_ROWS, "padding a run must not reach the next");
    for (uint32_t slabs = query->reached; slabs;) {
        int first = __builtin_ctz(slabs), end = __builtin_ctz(slabs + (1u << first));
        int at = first * VS_PQ_SLAB_ROWS;
        slabs &= ~0u << end;
        offer_block(pass, member,
                    (pq_block){block.rows + at, block.terms ? block.terms + at : NULL,
                               VS_MAX(block.first - at, 0),
                               VS_MIN(block.end, end * VS_PQ_SLAB_ROWS) - at},
                    query->sums + at);
    }
}

static void scan_slabs(pq_pass *pass, vs_pq_range range)
{
    const pq_job *job = pass->job;
    int bytes = vs_pq_bytes(job->pq);
    for (int64_t at = range.first / VS_PQ_SLAB_ROWS * VS_PQ_SLAB_ROWS;
         at < range.end && !stops(pass); at += BLOCK_ROWS) {
        pq_block block = {range.rows + at, range.terms ? range.terms + at : NULL,
                          (int)VS_MAX(range.first - at, 0),
                          (int)VS_MIN(range.end - at, BLOCK_ROWS)};
        float gains[2] = {1, 1};
        if (block.terms)
            find_gains(block, gains);
        pass->counts[VS_COUNT_SCREENED] += (uint64_t)(pass->count * (block.end - block.first));
        for (int first = 0; first < pass->count; first += VS_PQ_SLAB_QUERIES) {
            vs_slab_query queries[VS_PQ_SLAB_QUERIES];
            int count = VS_MIN(pass->count - first, VS_PQ_SLAB_QUERIES);
            for (int i = 0; i < count; i++) {
                const pq_member *own = &pass->members[first + i];
                queries[i] = (vs_slab_query){
                    own->bytes, own->shift,
                    limit_of(own->terms, vs_query_cutoff(query_of(pass, first + i)), gains),
                    .sums = pass->sums + (ptrdiff_t)i * PADDED_ROWS};
            }
            job->level->look_up_slabs(bytes, range.slabs + at * bytes,
                                      (int)vs_div_up(block.end, VS_PQ_SLAB_ROWS), queries, count);
            for (int i = 0; i < count; i++)
                offer_slabs(pass, first + i, block, &queries[i]);
        }
    }
}

static void multiply_panels(const pq_pass *pass, const uint8_t *const *codes, int count)
{
    const pq_job *job = pass->job;
    for (int first = 0; first < count; first += VS_PANEL_ROWS) {
        for (int i = 0; i < VS_PANEL_ROWS; i++) {
            job->level->decode(job->pq, codes[first + i], job->entries, NULL, pass->row);
            for (ptrdiff_t j = 0; j < job->pq.dim; j++)
                pass->panel[j * VS_PANEL_ROWS + i] = pass->row[j];
        }
        job->level->multiply(job->pq.dim, pass->queries, pass->count, pass->panel,
                             pass->sums + first);
    }
}

static void scan_gathering(pq_pass *pass, vs_pq_range range)
{
    const pq_job *job = pass->job;
    const voisin_array *stored = &job->batch.rows->stored;
    int32_t rows[BLOCK_ROWS];
    float terms[BLOCK_ROWS];
    const uint8_t *codes[BLOCK_ROWS];
    while (range.first < range.end && !stops(pass)) {
        int count = 0;
        for (; range.first < range.end && count < BLOCK_ROWS; range.first++) {
            rows[count] = range.rows[range.first];
            terms[count] = range.terms ? range.terms[range.first] : 0;
            codes[count] = vs_code_at(stored, rows[count]);
            vs_fetch_far(codes[count]);
            vs_fetch_far(codes[count] + stored->stride - 1);
            count += vs_set_has(job->batch.allowed, rows[count]);
        }
        int padded = (int)vs_round_up(count, VS_PANEL_ROWS);
        for (int i = count; i < padded; i++) {
            codes[i] = codes[0];
            terms[i] = 0;
        }
        if (job->method == BY_PANELS)
            multiply_panels(pass, codes, padded);
        else if (job->method == BY_TABLE)
            job->level->look_up(job->pq, pass->table, codes, padded, pass->sums);
        else
            job->level->weigh(job->pq.dim, pass->table, codes, padded, pass->sums);
        pass->counts[VS_COUNT_SCREENED] += (uint64_t)(pass->count * count);
        for (int member = 0; member < pass->count && count > 0; member++)
            offer_block(pass, member, (pq_block){rows, range.terms ? terms : NULL, 0, count},
                        pass->sums + (ptrdiff_t)member * BLOCK_ROWS);
    }
}

static void scan_slice(pq_pass *pass, int64_t slice)
{
    const pq_job *job = pass->job;
    const vs_rows *rows = job->batch.rows;
    pass->origin = NULL;
    for (int i = 0; i < rows->segment_count; i++) {
        vs_pq_range range = vs_pq_list_in(rows, &rows->segments[i], pass->visits->list);
        int64_t count = range.end - range.first;
        range.end = range.first + count * (slice + 1) / job->slices;
        range.first += count * slice / job->slices;
        if (range.first == range.end)
            continue;
        if (!pass->origin)
            prepare_members(pass);
        (range.slabs ? scan_slabs : scan_gathering)(pass, range);
    }
}

static pq_pass begin_pass(const pq_job *job, int worker)
{
    const vs_cpu_batch *batch = &job->batch;
    char *own = batch->workers + (size_t)worker * batch->worker_bytes;
    return (pq_pass){
        .job = job,
        .worker = worker,
        .queries = (float *)(own + job->at.queries),
        .sums = (float *)(own + job->at.sums),
        .floor = (float *)(own + job->at.floor),
        .row = (float *)(own + job->at.row),
        .table = (float *)(own + job->at.table),
        .panel = (float *)(own + job->at.panel),
        .bytes = (uint8_t *)(own + job->at.bytes),
        .members = (pq_member *)(own + job->at.members),
        .tabulated = -1,
    };
}

static void end_pass(const pq_pass *pass)
{
    voisin_range counts = pass->job->batch.scan->counts;
    for (int i = 0; counts.buffer && i < VS_COUNTS; i++)
        atomic_fetch_add((_Atomic uint64_t *)vs_host_address(counts) + i, pass->counts[i]);
}

static void conclude_query(void *context, int64_t query, int worker)
{
    pq_pass pass = begin_pass(context, worker);
    vs_shortlisting access = shortlist_of(&pass, query);
    vs_shortlist_finish(&access);
    pass.counts[VS_COUNT_RERANKED] = access.reranked;
    end_pass(&pass);
}

/* A table serves all of a query's visits, so those stay together. */
static bool sorts_by_list(pq_method method)
{
    return method == BY_PANELS || method == BY_SLABS;
}

static void visit_task(void *context, int64_t task, int worker)
{
    const pq_job *job = context;
    pq_pass pass = begin_pass(job, worker);
    int64_t run = task / job->slices, at = vs_visit_run_start(&job->runs, run);
    int group = sorts_by_list(job->method) ? most_members(job->batch.scan) : 1;
    for (int64_t end = vs_visit_run_start(&job->runs, run + 1); at < end && !stops(&pass);
         at += pass.count) {
        pass.visits = job->visits + at;
        pass.count = 1;
        while (pass.count < VS_MIN(group, end - at) &&
               pass.visits[pass.count].list == pass.visits->list)
            pass.count++;
        scan_slice(&pass, task % job->slices);
    }
    end_pass(&pass);
}

/* Compares the methods' cycles for one query and one row. */
static pq_method choose_method(const vs_scan *scan)
{
    vs_pq pq = scan->rows->pq;
    if (pq.bits == 4)
        return BY_SLABS;
    bool weighs = pq.even && pq.bits == 8;
    double share = (double)scan->probes.cols / (double)scan->rows->centroids->stored.rows;
    double group = VS_MIN((double)scan->queries.rows * share, most_members(scan));
    double panels = pq.dim / 12.0 + (2.0 * pq.dim + 3.0 * pq.parts + 20) / group;
    double table = (pq.bits == 8 ? 0.8 : 2.5) * pq.parts +
                   (double)(pq.dim << pq.bits) / 8 / (share * (double)scan->rows->stored.rows + 1);
    if (group > 1 && panels < 8 + (weighs ? pq.dim / 8.0 : table))
        return BY_PANELS;
    return weighs ? BY_WEIGHTS : BY_TABLE;
}

static int64_t list_visits(const vs_scan *scan, pq_method method, vs_visit *visits)
{
    if (sorts_by_list(method))
        return vs_visits_sort(scan, visits);
    int64_t count = 0;
    for (int32_t query = 0; query < scan->queries.rows; query++) {
        const int32_t *lists = vs_row_at(&scan->probes, query);
        for (int64_t i = 0; i < scan->probes.cols && lists[i] >= 0; i++)
            visits[count++] = (vs_visit){query, lists[i]};
    }
    return count;
}

/* Returns the number of tasks. If whole groups of visits make too few, each list is also cut into
 * slices, and a task takes one slice of its lists. */
static int64_t split_visits(pq_job *job)
{
    const vs_scan *scan = job->batch.scan;
    int64_t threads = vs_pool_active(job->batch.pool), lists = scan->rows->centroids->stored.rows;
    int64_t elements = vs_div_up(scan->rows->stored.rows * job->batch.dim, lists);
    int64_t worthwhile = VS_MAX(elements / vs_div_up((int64_t)4 * VS_TASK_ELEMENTS, job->count), 1);
    int64_t tasks = VS_MIN(threads > 1 ? threads * TASKS_PER_THREAD : 1, worthwhile);
    int64_t together = job->method == BY_PANELS
                           ? VS_MIN(vs_div_up(job->count, lists), most_members(scan))
                           : vs_div_up(scan->probes.cols, threads);
    int64_t size = VS_MIN(VS_MAX(vs_div_up(job->count, tasks), together), MOST_TASK_VISITS);
    job->runs = vs_visit_runs_of(scan, job->count, size,
                                 sorts_by_list(job->method) ? VS_MIN(threads, tasks) : 1);
    int64_t runs = job->runs.count;
    job->slices = runs < threads ? VS_MAX(tasks / runs / 4, 1) : 1;
    return runs * job->slices;
}

voisin_status vs_cpu_pq_scan(voisin_stream *stream, const vs_scan *scan, voisin_range scratch)
{
    char *base = vs_range_address(scratch);
    char *states = base + batch_bytes(stream->device, scan);
    vs_visit *visits = (vs_visit *)(states + states_bytes(scan));
    pq_job job = {.level = vs_level_of(stream->device)->pq,
                  .pq = scan->rows->pq,
                  .entries = vs_codebook_of(scan->rows, VS_CODEBOOK_ENTRIES),
                  .columns = vs_codebook_of(scan->rows, VS_CODEBOOK_COLUMNS),
                  .at = lay_out_worker(scan),
                  .method = choose_method(scan),
                  .own_tables = has_own_tables(scan->rows),
                  .states = states,
                  .state_bytes = state_bytes(scan),
                  .visits = visits};
    job.integral = job.method == BY_SLABS && !scan->rows->residual &&
                   scan->rows->metric != VOISIN_METRIC_COSINE &&
                   are_integers(job.entries, (int64_t)job.pq.dim << job.pq.bits);
    vs_poller poller;
    vs_batch_begin(&job.batch, stream->device, scan, scan->queries.rows, job.at.end, base, &poller);
    job.batch.conclude = conclude_query;
    for (int64_t query = 0; query < scan->queries.rows; query++)
        memset(state_of(&job, query), 0, sizeof(pq_query) + sizeof(vs_shortlist));
    job.count = job.batch.kept > 0 ? list_visits(scan, job.method, visits) : 0;
    return vs_batch_run(&job.batch, job.count > 0 ? split_visits(&job) : 0, visit_task, &job);
}
