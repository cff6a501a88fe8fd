/* Prepares each query's side of a list's merits, and scores the list by the job's method. */
#include "kernels/cpu/pq_pass.h"

#include "base/checked.h"
#include "base/type.h"

#define FETCH_AHEAD 32 /* Gathered rows. */

/* The rows at positions `first` to below `end` count. The arrays are padded to VS_COMPACT_STEP. */
typedef struct pq_block {
    const int32_t *rows;
    const float *terms;
    int first, end;
} pq_block;

static vs_cpu_query *query_of(const pq_pass *pass, int member)
{
    return &pass->job->batch.queries[pass->visits[member].query];
}

static void fill_table(pq_pass *pass, const float *query)
{
    const pq_job *job = pass->job;
    int highest = (1 << job->pq.bits) - 1;
    const float *first = job->entries, *last = first + (ptrdiff_t)highest * job->pq.dim;
    pass->tabulated = pass->visits->query;
    if (job->method == BY_TABLE) {
        job->level->tabulate(job->pq, query, job->columns, pass->table);
        return;
    }
    for (int j = 0; j < job->pq.dim; j++)
        pass->table[j] = query[j] * ((last[j] - first[j]) / (float)highest);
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

static void fetch_codes(const pq_pass *pass, const uint8_t *const *codes, int first, int end)
{
    size_t last = pass->job->batch.rows->stored.stride - 1;
    for (int i = first; i < end; i++) {
        for (size_t at = 0; at < last; at += 64)
            vs_fetch_far(codes[i] + at);
        vs_fetch_far(codes[i] + last);
    }
}

static void multiply_panels(const pq_pass *pass, const uint8_t *const *codes, int count)
{
    const pq_job *job = pass->job;
    fetch_codes(pass, codes, 0, count);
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

/* Each step requests the rows of a later one from memory. A table's look-ups are slow enough to do
 * without, if the rows are adjacent. */
static void sum_rows(const pq_pass *pass, const uint8_t *const *codes, int count)
{
    const pq_job *job = pass->job;
    vs_pq_summer *sum = job->method == BY_TABLE ? job->level->look_up : job->level->weigh;
    if (job->method == BY_TABLE && job->batch.rows->centroids->stored.rows == 1) {
        sum(job->pq, pass->table, codes, count, pass->sums);
        return;
    }
    fetch_codes(pass, codes, 0, VS_MIN(FETCH_AHEAD, count));
    for (int first = 0; first < count; first += VS_PQ_LOOKUP_ROWS) {
        int ahead = first + FETCH_AHEAD;
        fetch_codes(pass, codes, ahead, VS_MIN(ahead + VS_PQ_LOOKUP_ROWS, count));
        sum(job->pq, pass->table, codes + first, VS_PQ_LOOKUP_ROWS, pass->sums + first);
    }
}

static void scan_gathering(pq_pass *pass, vs_pq_range range)
{
    const pq_job *job = pass->job;
    const voisin_array *stored = &job->batch.rows->stored;
    int32_t rows[BLOCK_ROWS];
    float terms[BLOCK_ROWS];
    const uint8_t *codes[BLOCK_ROWS] = {0};
    while (range.first < range.end && !stops(pass)) {
        int count = 0;
        for (; range.first < range.end && count < BLOCK_ROWS; range.first++) {
            rows[count] = range.rows[range.first];
            terms[count] = range.terms ? range.terms[range.first] : 0;
            codes[count] = vs_code_at(stored, rows[count]);
            count += vs_set_has(job->batch.allowed, rows[count]);
        }
        int padded = (int)vs_round_up(count, VS_PANEL_ROWS);
        for (int i = count; i < padded; i++) {
            codes[i] = codes[0];
            terms[i] = 0;
        }
        (job->method == BY_PANELS ? multiply_panels : sum_rows)(pass, codes, padded);
        pass->counts[VS_COUNT_SCREENED] += (uint64_t)(pass->count * count);
        for (int member = 0; member < pass->count && count > 0; member++)
            offer_block(pass, member, (pq_block){rows, range.terms ? terms : NULL, 0, count},
                        pass->sums + (ptrdiff_t)member * BLOCK_ROWS);
    }
}

void vs_pq_scan_slice(pq_pass *pass, int64_t slice)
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
