/* Finding the candidates for new rows' edges, with searches on the store's own device.
 *
 * Among the rows that are in the graph already, a CPU finds them by walking, and a GPU by its scan.
 * Among the new rows, which in a build are all the rows, nothing is walked. They are divided into
 * "tiles" of a few hundred by k-means, and the tiles are searched as the lists of an IVF index are.
 * Bits have no such lists, and bit_tiles.c makes theirs.
 */
#include "base/alloc.h"
#include "cluster/assigner.h"
#include "cluster/sample.h"
#include "index/graph/linker.h"
#include "index/ivf.h"
#include "kernels/linking.h"
#include "runtime/stream.h"
#include "search/segments.h"

#define FEWEST_CANDIDATES 32
#define WALK_EFFORT 2 /* A walk's ef, for each candidate. */
#define PROBES 16
#define BATCH_BYTES ((size_t)32 << 20)

/* A batch of new rows, as queries. */
typedef struct candidate_search {
    vs_linker *linker;
    vs_store among;     /* The store to search, or a view of it. */
    vs_request request; /* Planned, but without its arrays. */
    int64_t first;      /* The row that `among` calls row 0. */
    voisin_array queries;
    voisin_buffer *scratch;
    const int32_t *rows;
    int32_t *found;
    voisin_array found_on_device; /* Takes the place of `found`, if the device chooses the edges. */
    const int32_t *by_tile;       /* Optional: all the new heads, of which `rows` is a run. */
    int64_t total;
    const vs_bit_tiles *bit_tiles;
} candidate_search;

static int64_t candidate_count(const vs_graph *graph)
{
    return VS_MAX(graph->degree * 3 / 2, FEWEST_CANDIDATES);
}

/* A batch takes a small share of the scratch, and of the memory that the rows take. */
static voisin_status open_search(candidate_search *s, int64_t count)
{
    vs_linker *linker = s->linker;
    voisin_array shape = vs_array_shape(linker->store->codec->real, linker->rows.stored.cols);
    size_t each = shape.stride + (size_t)s->request.k * sizeof *s->found;
    int64_t batch = (int64_t)(VS_MIN(BATCH_BYTES, linker->scratch_limit / 4) / each) + 1;
    batch = VS_MIN(batch, VS_MIN(count, count / 16 + 1024));
    s->request.scratch_limit = linker->scratch_limit;
    s->found = vs_linker_take(linker, batch * s->request.k, sizeof *s->found);
    return s->found ? vs_array_create(linker->stream, shape.type, batch, shape.cols, &s->queries)
                    : VOISIN_ERROR_MEMORY;
}

static voisin_status close_search(candidate_search *s, voisin_status status)
{
    voisin_stream *stream = s->linker->stream;
    status = vs_stream_finish(stream, status);
    voisin_buffer_release(s->queries.buffer, stream);
    voisin_buffer_release(s->found_on_device.buffer, stream);
    voisin_buffer_release(s->scratch, stream);
    voisin_buffer_release(s->request.among.buffer, stream);
    vs_linker_give_back(s->linker, s->found);
    return status;
}

static voisin_status read_rows(const vs_linker *linker, const int32_t *rows, int64_t first,
                               voisin_array to)
{
    vs_reading reading = {rows, first, to.rows, .by_number = true, .rows = vs_operand_own(to)};
    return vs_store_read(linker->store, linker->stream, &reading);
}

static voisin_status find_candidates(candidate_search *s, const int32_t *rows, int64_t count,
                                     const vs_progress *progress)
{
    vs_linker *linker = s->linker;
    vs_request request = s->request;
    request.queries = vs_operand_own(vs_array_slice(s->queries, 0, count));
    request.ids =
        vs_operand_host(linker->stream->device, VOISIN_TYPE_I32, s->found, count, request.k);
    if (linker->device_edges.type)
        request.ids = vs_operand_own(vs_array_slice(s->found_on_device, 0, count));
    request.progress = *progress;
    s->rows = rows;
    VS_TRY(read_rows(linker, rows, 0, request.queries.array));
    return vs_stream_finish(linker->stream,
                            vs_request_run(&request, &s->among, linker->stream, &s->scratch));
}

static void choose_among(const candidate_search *s, int64_t item, const int32_t *found,
                         vs_pruner *pruner)
{
    const vs_graph *graph = s->linker->graph;
    int32_t row = s->rows[item], *edges = vs_edges_of(graph, row);
    if (vs_is_copy(graph, row))
        return;
    vs_pruner_begin(pruner, row);
    for (int64_t i = 0; i < s->request.k && found[i] >= 0; i++)
        vs_pruner_offer(pruner, (int32_t)(s->first + found[i]), false);
    for (uint32_t i = 0; s->by_tile && i < VS_FAR_CANDIDATES; i++)
        vs_pruner_offer(
            pruner, vs_far_candidate(s->by_tile, s->total, s->rows + item - s->by_tile, i), false);
    for (int i = 0, count = vs_edge_count(graph, row); i < count; i++)
        vs_pruner_offer(pruner, edges[i], false);
    vs_pruner_end(pruner, edges);
}

static void choose_edges(void *context, int64_t item, vs_pruner *pruner)
{
    const candidate_search *s = context;
    choose_among(s, item, s->found + item * s->request.k, pruner);
}

/* Puts a new head and its copies at the start of an old head's chain. */
static voisin_status become_copy(vs_linker *linker, int32_t row, int32_t head)
{
    const vs_graph *graph = linker->graph;
    uint32_t *marks = vs_marks_of(graph);
    VS_TRY(vs_linker_will_change(linker, head));
    int32_t last = row;
    while (vs_next_copy(graph, last) >= 0)
        last = vs_next_copy(graph, last);
    marks[last] = marks[head] & ~VS_ENTRY;
    marks[head] = (marks[head] & VS_ENTRY) | (uint32_t)(row + 1);
    *vs_edges_of(graph, row) = VS_COPY;
    return VOISIN_OK;
}

static voisin_status link_batch_to_old(candidate_search *s, const int32_t *rows, int64_t count,
                                       const vs_progress *progress)
{
    int64_t k = s->request.k;
    VS_TRY(find_candidates(s, rows, count, progress));
    VS_TRY(vs_linker_load(s->linker, s->found, count * k));
    for (int64_t i = 0; i < count; i++) {
        for (const int32_t *old = s->found + i * k; old < s->found + (i + 1) * k && *old >= 0;
             old++) {
            if (vs_linker_same_rows(s->linker, rows[i], *old)) {
                VS_TRY(become_copy(s->linker, rows[i], *old));
                break;
            }
        }
    }
    return vs_linker_each(s->linker, count, choose_edges, s, &(vs_progress){0});
}

/* Frees `words`. */
static voisin_status upload_set(vs_linker *linker, uint32_t *words, voisin_range *set)
{
    voisin_status status = vs_buffer_pooled(linker->stream, set->size, &set->buffer);
    if (status == VOISIN_OK)
        status = vs_stream_finish(linker->stream, voisin_buffer_write(linker->stream, *set, words));
    free(words);
    return status;
}

/* Makes the set of the graph's live heads on the store's device. */
static voisin_status list_old_heads(vs_linker *linker, voisin_range *set)
{
    const vs_graph *graph = linker->graph;
    const vs_live *live = linker->store->live;
    set->size = vs_set_bytes(linker->store->rows.stored.rows);
    uint32_t *words = vs_calloc(set->size, 1);
    if (!words)
        return VOISIN_ERROR_MEMORY;
    size_t used = vs_set_bytes(graph->count);
    if (live)
        memcpy(words, live->bits, used);
    else
        memset(words, 0xff, used);
    words[(graph->count - 1) / 32] &= UINT32_MAX >> (-graph->count & 31);
    for (int64_t row = 0; graph->copies && row < graph->count; row++) {
        int32_t copy = vs_next_copy(graph, row);
        if (copy >= 0)
            words[copy / 32] &= ~(1u << copy % 32);
    }
    return upload_set(linker, words, set);
}

voisin_status vs_link_to_old_rows(vs_linker *linker, int32_t *heads, int64_t *count,
                                  const vs_progress *progress)
{
    const vs_graph *graph = linker->graph;
    const vs_kernels *kernels = vs_kernels_of(linker->stream->device);
    int64_t k = candidate_count(graph), total = *count;
    candidate_search s = {linker, vs_store_without_ids(linker->store),
                          .request = {.k = k, .walk.skips_copies = true}};
    /* Many queries share the cost of a scan, so it has to be a larger one for a walk to pay. */
    int64_t ef = WALK_EFFORT * k;
    bool walks = kernels->walk.run && vs_walk_pays(graph, total > 8 ? 4 * ef : ef, graph->count);
    vs_graph_plan(&s.request, &s.among, linker->stream->device, walks ? ef : 0);
    voisin_status status = list_old_heads(linker, &s.request.among);
    if (status == VOISIN_OK)
        status = open_search(&s, total);
    for (int64_t done = 0; done < total && status == VOISIN_OK; done += s.queries.rows) {
        int64_t some = VS_MIN(s.queries.rows, total - done);
        vs_progress part = vs_progress_part(progress, done, some, total);
        status = link_batch_to_old(&s, heads + done, some, &part);
    }
    status = close_search(&s, status);
    *count = 0;
    for (int64_t i = 0; i < total; i++)
        if (!vs_is_copy(graph, heads[i]))
            heads[(*count)++] = heads[i];
    return status;
}

/* The new rows as a temporary IVF store. It has one list more than there are tiles, for the copies.
 * No query probes that list. */
typedef struct tiling {
    int64_t tiles;
    voisin_array means;
    vs_store centroids;
    vs_rows lists;
} tiling;

static voisin_status find_tiles(vs_linker *linker, const int32_t *heads, int64_t count, tiling *t)
{
    const vs_store *store = linker->store;
    int64_t samples = VS_MIN(count, VS_TILE_SAMPLES * t->tiles), dim = linker->rows.stored.cols;
    int32_t *rows = vs_realloc(NULL, (size_t)samples, sizeof *rows);
    if (!rows)
        return VOISIN_ERROR_MEMORY;
    vs_sample_positions(0, count, samples, rows);
    for (int64_t i = 0; i < samples; i++)
        rows[i] = heads[rows[i]];
    voisin_type real = store->codec->real;
    voisin_array sample = {0};
    voisin_status status = vs_array_create(linker->stream, real, samples, dim, &sample);
    if (status == VOISIN_OK)
        status = read_rows(linker, rows, 0, sample);
    vs_metadata metadata = {.dim = dim, .metric = store->rows.metric, .lists = t->tiles};
    if (status == VOISIN_OK)
        status = vs_ivf_train(linker->stream, &metadata,
                              &(voisin_train_params){.rounds = VS_TILE_ROUNDS},
                              vs_operand_own(sample), real, &t->means);
    voisin_buffer_release(sample.buffer, linker->stream);
    free(rows);
    VS_TRY(status);
    t->centroids = vs_store_empty(metadata.metric, vs_codec_flat(real), dim, NULL);
    vs_store_borrow(&t->centroids, t->means);
    return vs_prepare_once(&t->centroids, linker->stream, true);
}

static voisin_status label_rows(candidate_search *s, const tiling *t, const vs_progress *progress)
{
    voisin_stream *stream = s->linker->stream;
    voisin_array labels = s->among.rows.labels;
    vs_assigner assigner = {.limit = s->linker->scratch_limit};
    voisin_status status = VOISIN_OK;
    for (int64_t done = 0; done < labels.rows && status == VOISIN_OK; done += s->queries.rows) {
        int64_t some = VS_MIN(s->queries.rows, labels.rows - done);
        vs_assign assign = {&t->centroids.rows, vs_array_slice(s->queries, 0, some),
                            .labels = vs_array_slice(labels, done, some)};
        status = read_rows(s->linker, NULL, s->first + done, assign.points);
        if (status == VOISIN_OK)
            status = vs_assigner_run(&assigner, stream, assign);
        if (status == VOISIN_OK)
            status = vs_progress_report(progress, stream, done + some, labels.rows);
    }
    vs_assigner_clear(&assigner, stream);
    return status;
}

/* Moves the copies to the last list, and sorts the heads by tile. */
static voisin_status sort_by_tile(candidate_search *s, const tiling *t, int32_t *heads,
                                  int64_t count)
{
    vs_linker *linker = s->linker;
    voisin_array column = s->among.rows.labels;
    int32_t *labels = vs_linker_take(linker, 2 * column.rows + t->tiles + 2, sizeof *labels);
    if (!labels)
        return VOISIN_ERROR_MEMORY;
    int32_t *order = labels + column.rows;
    VS_TRY(vs_array_read(linker->stream, labels, column));
    for (int64_t i = 0; i < column.rows; i++)
        labels[i] = VS_MAX(labels[i], 0); /* A damaged row of a mapped file may have no label. */
    for (int64_t i = 0, head = 0; i < column.rows; i++) {
        bool is_head = head < count && heads[head] == s->first + i;
        labels[i] = is_head ? labels[i] : (int32_t)t->tiles;
        head += is_head;
    }
    VS_TRY(vs_array_write(linker->stream, column, labels));
    vs_sort_by_label(labels, 0, column.rows, t->tiles + 1, order, order + column.rows);
    for (int64_t i = 0; i < count; i++)
        heads[i] = (int32_t)(s->first + order[i]);
    vs_linker_give_back(linker, labels);
    return VOISIN_OK;
}

static voisin_status make_lists(candidate_search *s, tiling *t, int32_t *heads, int64_t count,
                                const vs_progress *progress)
{
    voisin_stream *stream = s->linker->stream;
    const vs_rows *fresh = &s->linker->fresh;
    t->lists.stored.rows = t->tiles + 1;
    s->among = vs_store_empty(fresh->metric, s->linker->fresh_codec, fresh->stored.cols, &t->lists);
    VS_TRY(vs_store_fit_column(&s->among, stream, VS_COLUMN_LABELS, fresh->stored.rows));
    vs_store_borrow(&s->among, fresh->stored);
    VS_TRY(label_rows(s, t, progress));
    VS_TRY(sort_by_tile(s, t, heads, count));
    VS_TRY(vs_store_update_screen(&s->among, stream, 0));
    s->request.scanner = &vs_kernels_of(stream->device)->lists.scan;
    s->request.routing = (vs_routing){&t->centroids.rows, .nprobe = VS_MIN(PROBES, t->tiles)};
    return vs_segments_extend(&s->among, stream, &vs_kernels_of(stream->device)->lists);
}

static voisin_status link_in_batches(candidate_search *s, const int32_t *heads, int64_t count,
                                     const vs_progress *progress)
{
    for (int64_t done = 0; done < count; done += s->queries.rows) {
        int64_t some = VS_MIN(s->queries.rows, count - done);
        vs_progress finding = vs_progress_part(progress, 2 * done, some, 2 * count),
                    choosing = vs_progress_part(progress, 2 * done + some, some, 2 * count);
        VS_TRY(find_candidates(s, heads + done, some, &finding));
        VS_TRY(s->linker->device_edges.type
                   ? vs_device_choose(s->linker, done, vs_array_slice(s->found_on_device, 0, some))
                   : vs_linker_each(s->linker, some, choose_edges, s, &choosing));
    }
    return VOISIN_OK;
}

static voisin_status link_by_tiles(candidate_search *s, tiling *t, int32_t *heads, int64_t count,
                                   const vs_progress *progress)
{
    vs_progress labelling = vs_progress_part(progress, 1, 1, 16),
                linking = vs_progress_part(progress, 2, 14, 16);
    VS_TRY(find_tiles(s->linker, heads, count, t));
    VS_TRY(open_search(s, count));
    VS_TRY(make_lists(s, t, heads, count, &labelling));
    if (vs_device_links(s->linker)) {
        VS_TRY(vs_array_create(s->linker->stream, VOISIN_TYPE_I32, s->queries.rows, s->request.k,
                               &s->found_on_device));
        VS_TRY(vs_device_edges_create(s->linker, heads, count));
    }
    if (vs_device_links(s->linker) && !s->linker->device_edges.type)
        VS_TRY(vs_linker_load_from(s->linker, 0));
    return link_in_batches(s, heads, count, &linking);
}

static void choose_from_bits(void *context, int64_t item, vs_pruner *pruner)
{
    const candidate_search *s = context;
    int32_t found[2 * VOISIN_MAX_DEGREE];
    vs_bit_tiles_search(s->bit_tiles, item, s->request.k, found);
    choose_among(s, item, found, pruner);
}

static voisin_status link_bits(candidate_search s, int64_t tile_count, int32_t *heads,
                               int64_t count, const vs_progress *progress)
{
    vs_progress labelling = vs_progress_part(progress, 0, 1, 8),
                linking = vs_progress_part(progress, 1, 7, 8);
    vs_bit_tiles tiles = {s.linker, .count = tile_count};
    VS_TRY(vs_bit_tiles_make(&tiles, heads, count, &labelling));
    s.bit_tiles = &tiles;
    s.rows = heads;
    s.first = 0;
    VS_TRY(vs_linker_each(s.linker, count, choose_from_bits, &s, &linking));
    vs_linker_give_back(s.linker, tiles.offsets);
    return VOISIN_OK;
}

voisin_status vs_link_new_rows(vs_linker *linker, int32_t *heads, int64_t count,
                               const vs_progress *progress)
{
    if (count < 2)
        return VOISIN_OK;
    const vs_store *store = linker->store;
    candidate_search s = {linker,
                          vs_store_empty(store->rows.metric, linker->fresh_codec, 1, NULL),
                          .request.k = VS_MIN(candidate_count(linker->graph) + 1, count),
                          .first = linker->graph->count,
                          .by_tile = heads,
                          .total = count};
    /* Beyond some millions of rows, tiles grow, so that routing costs no more than searching them.
     */
    tiling t = {1, .centroids = s.among};
    int64_t tile_rows = VS_MAX(VS_GRAPH_TILE_ROWS, s.request.k);
    while (count > PROBES * tile_rows && (t.tiles + 1) * tile_rows <= count &&
           t.tiles * t.tiles < PROBES * count)
        t.tiles++;
    if (store->rows.metric == VOISIN_METRIC_HAMMING)
        return link_bits(s, t.tiles, heads, count, progress);
    voisin_status status = close_search(&s, link_by_tiles(&s, &t, heads, count, progress));
    vs_store_clear(&s.among, linker->stream);
    vs_store_clear(&t.centroids, linker->stream);
    voisin_buffer_release(t.means.buffer, linker->stream);
    return status;
}
