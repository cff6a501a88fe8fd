/* What an Auto index chooses. The choice follows from its size, its device, its free memory and
 * what it has measured of its recall, and never from a clock. */
#include <inttypes.h>
#include <stdio.h>

#include "base/checked.h"
#include "index/auto/auto.h"
#include "index/graph/graph.h"
#include "runtime/device.h"

/* Below this many values in all, an exact search takes about as long as an approximate one's fixed
 * costs. */
#define FEWEST_VALUES_ON_CPU ((int64_t)1 << 21)
#define FEWEST_VALUES_ON_GPU ((int64_t)1 << 25)
#define FEWEST_ROWS 8192
/* In fewer dimensions, a GPU's scan spends its time on testing scores, and gets no faster. */
#define FEWEST_DIMS_ON_GPU 96
#define MOST_FOR_TREES 7 /* Up to this dimension, Flat has trees whatever the data. */
/* Above this recall, a walk visits so much of a graph that lists are faster. */
#define HIGHEST_FOR_GRAPH 0.99
/* Spilling doubles each list. It must save an eighth more than that, and this many lists, to repay
 * its memory and the longer add. */
#define LEAST_SAVED_LISTS 8
#define FEWEST_TRIED_LISTS 32
/* In fewer dimensions, a row's int8 copy is about as quick to read as its code and factors. */
#define FEWEST_DIMS_FOR_CODES 96
#define FEWEST_DIMS_FOR_2_BITS 256
#define FEWEST_DIMS_FOR_GRAPH 64
/* Up to this ef, a walk takes no longer than the fixed costs of a search of lists. */
#define SHORT_WALK 64
/* A longer walk must spare a query this many of the lists' rows for each further unit of its ef. It
 * is then up to twice as slow in a batch, which is what lists would lose on single queries. */
#define ROWS_PER_EF 90
/* Lists of which a query must scan more than this share are no match for a graph. */
#define WEAK_LISTS_SHARE 3
/* The time to score a row in a list, as a percentage of that in a scan of all the rows. */
#define LIST_COST_ON_CPU 150
#define LIST_COST_ON_GPU 700
/* A scan takes at most this share of a single query's time for each query of a batch, and a walk
 * gains nothing from a batch. */
#define BATCH_GAIN 3
#define FEWEST_ROWS_PER_LIST 64
/* A layout may fill this share of the memory. The rest is for searches, and for its successor. */
#define FULL 0.75

typedef struct memory_survey {
    size_t free, held; /* Of all the devices that the rows may be spread over. */
} memory_survey;

static voisin_status survey(const voisin_index *index, memory_survey *memory)
{
    bool spreads = index->metadata.split != VOISIN_SPLIT_REPLICAS;
    *memory = (memory_survey){0};
    for (int i = 0; i < index->member_count; i++) {
        const vs_member *member = &index->members[i];
        voisin_memory_stats stats;
        VS_TRY(vs_device_memory(member->device, &stats));
        memory_survey own = {stats.available + stats.scratch,
                             vs_store_bytes(&member->store) + vs_store_bytes(&member->centroids)};
        if (spreads)
            *memory = (memory_survey){memory->free + own.free, memory->held + own.held};
        else if (i == 0 || own.free < memory->free)
            *memory = own;
    }
    return VOISIN_OK;
}

static bool is_on_cpu(const voisin_index *index)
{
    return index->device->info.kind == VOISIN_DEVICE_CPU;
}

/* The device memory for a layout of this many rows. */
static size_t bytes_for(const voisin_index *index, vs_metadata layout, int64_t rows)
{
    if (layout.whole_on_host)
        layout.codec = vs_codec_refined(layout.codec, NULL);
    vs_member model;
    vs_member_init(&model, index->device, &layout);
    model.centroids.rows.stored.rows = layout.lists;
    size_t bytes = vs_draft_estimate(&model.store, index->device, layout.codec, rows);
    vs_fork_mutex_destroy(&model.queued.mutex);
    return bytes + 3 * (size_t)(layout.lists * layout.dim) * sizeof(float);
}

/* A power of two near 4 sqrt(rows) on a GPU, and near 3 sqrt(rows) on the CPU, where training and
 * routing cost more. The centroids and their training rows must stay a small part of the memory. */
static int64_t count_lists(const voisin_index *index, int64_t rows, const memory_survey *memory)
{
    size_t per_list = FEWEST_ROWS_PER_LIST * (size_t)index->metadata.dim * sizeof(float);
    int64_t most = VS_MIN(rows / FEWEST_ROWS_PER_LIST, (int64_t)(memory->free / 8 / per_list));
    int64_t lists = 1;
    while (lists * lists < (is_on_cpu(index) ? 4 : 8) * rows && 2 * lists <= most)
        lists *= 2;
    return lists;
}

/* `codes` is what follows any "IVF<n>," in the spec. Whole rows beside codes are on the host. */
static vs_metadata layout_of(const voisin_index *index, int64_t lists, const char *codes)
{
    char spec[VS_SPEC_BYTES];
    snprintf(spec, sizeof spec, "IVF%d,%s", (int)lists, codes);
    vs_metadata layout = index->metadata;
    vs_spec_parse(lists ? spec : codes, &layout);
    layout.codec = vs_codec_for(layout.codec, index->metadata.codec->real);
    layout.whole_on_host = layout.codec->whole;
    layout.whole_on_disk = false;
    layout.automatic = true;
    vs_spec_check(&layout);
    return layout;
}

static bool scan_is_fast(const voisin_index *index, int64_t rows)
{
    const vs_metadata *metadata = &index->metadata;
    bool small = is_on_cpu(index)
                     ? rows * metadata->dim < FEWEST_VALUES_ON_CPU
                     : rows * VS_MAX(metadata->dim, FEWEST_DIMS_ON_GPU) < FEWEST_VALUES_ON_GPU;
    return rows < FEWEST_ROWS || small || metadata->aim >= 1 ||
           (metadata->metric == VOISIN_METRIC_L2 && metadata->dim <= MOST_FOR_TREES);
}

#define MOST_CANDIDATES 5

/* The layouts that could serve, the fastest first. Returns their number. */
static int list_candidates(const voisin_index *index, int64_t rows, const memory_survey *memory,
                           vs_metadata candidates[MOST_CANDIDATES])
{
    static const char *const codes[] = {"RaBitQ4,Refine(Flat)", "RaBitQ2,Refine(Flat)",
                                        "RaBitQ1,Refine(Flat)"};
    int64_t lists = count_lists(index, rows, memory);
    int count = 0;
    if (!scan_is_fast(index, rows))
        candidates[count++] = layout_of(index, lists, "Flat");
    candidates[count++] = layout_of(index, 0, "Flat");
    for (size_t i = 0;
         i < VS_COUNT(codes) && !is_on_cpu(index) && vs_kernels_of(index->device)->grid; i++)
        candidates[count++] = layout_of(index, lists, codes[i]);
    return count;
}

static bool fits(const voisin_index *index, const vs_metadata *layout, int64_t rows,
                 const memory_survey *memory)
{
    return bytes_for(index, *layout, rows) <=
           (memory->free + memory->held) / 100 * (size_t)(100 * FULL);
}

bool vs_auto_is_worth_building(const voisin_index *index, const vs_metadata *layout)
{
    return layout->kind != index->metadata.kind || layout->kind->has_lists;
}

voisin_status vs_auto_choose(const voisin_index *index, int64_t more, vs_metadata *layout,
                             bool *changes)
{
    const vs_metadata *now = &index->metadata;
    int64_t rows = VS_MIN(now->count + more, VOISIN_MAX_ROWS);
    bool due = now->turnover + more >= now->planned;
    *layout = *now;
    *changes = false;
    if (now->metric == VOISIN_METRIC_HAMMING) /* Bits have only one layout. */
        return VOISIN_OK;
    /* Only an add that needs new memory can outgrow it. */
    const vs_rows *first = &index->members->store.rows;
    if (!due && first->stored.rows + more <= first->capacity)
        return VOISIN_OK;
    memory_survey memory;
    VS_TRY(survey(index, &memory));
    bool outgrown = !fits(index, now, rows, &memory);
    if (!due && !outgrown)
        return VOISIN_OK;

    vs_metadata candidates[MOST_CANDIDATES];
    int count = list_candidates(index, rows, &memory, candidates), best = 0;
    while (best < count - 1 && !fits(index, &candidates[best], rows, &memory))
        best++;
    /* The new layout is built beside the old one. An index that is outgrown takes any that can be.
     */
    while (outgrown && best < count - 1 && bytes_for(index, candidates[best], rows) > memory.free)
        best++;
    *layout = candidates[best];
    layout->planned = rows;
    layout->turnover = -more;
    *changes = vs_auto_is_worth_building(index, layout) &&
               bytes_for(index, *layout, rows) <= memory.free &&
               (due || layout->codec != now->codec || layout->kind != now->kind);
    return VOISIN_OK;
}

bool vs_auto_is_guess(const vs_metadata *layout)
{
    return vs_shows_lists(layout) && !layout->codec->whole && !layout->spilled &&
           layout->lists >= FEWEST_TRIED_LISTS;
}

static bool lists_pay(const voisin_index *index, const vs_metadata *layout, int64_t nprobe)
{
    int64_t cost = is_on_cpu(index) ? LIST_COST_ON_CPU : LIST_COST_ON_GPU;
    return cost * nprobe * (1 + layout->spilled) <= 100 * layout->lists;
}

/* Whether the index has measured that its lists or its graph save too little beside a scan. */
static bool has_proved_slow(const voisin_index *index)
{
    const vs_metadata *now = &index->metadata;
    const vs_store *store = &index->members->store;
    if (!now->kind->describe || now->recall.rows == 0)
        return false;
    voisin_index_info info = {0};
    now->kind->describe(store, now, &info);
    if (!now->kind->has_graph)
        return !lists_pay(index, now, info.nprobe);
    return !vs_walk_pays(&store->rows.graph, BATCH_GAIN * info.ef, vs_store_count(store));
}

static bool spilling_pays(vs_spill_efforts efforts)
{
    return efforts.plain >= efforts.spilled * 9 / 4 + LEAST_SAVED_LISTS;
}

static bool lists_are_weak(const vs_metadata *layout, vs_spill_efforts efforts)
{
    return WEAK_LISTS_SHARE * VS_MIN(efforts.plain, 2 * efforts.spilled) > layout->lists;
}

/* The ef that the index has measured for its aim, or 0 if it walks no graph. */
static int64_t measured_ef(const voisin_index *index)
{
    voisin_index_info info = {0};
    if (index->metadata.kind->has_graph)
        index->metadata.kind->describe(&index->members->store, &index->metadata, &info);
    return info.ef;
}

/* A graph is usually about as fast as lists for a batch, and faster for one query. Only a graph
 * that has been built tells whether its walks are too long for that. Lists take new rows many times
 * as fast, so an index that grows in small steps gets a graph only if it needs one. */
static bool graph_suits(const voisin_index *index, int64_t more, const vs_metadata *layout,
                        vs_list_trial trial)
{
    const vs_metadata *now = &index->metadata;
    if (!is_on_cpu(index) || layout->dim < FEWEST_DIMS_FOR_GRAPH ||
        (now->kind->has_graph && has_proved_slow(index)))
        return false;
    int64_t ef = measured_ef(index), nprobe = VS_MIN(trial.at_aim.plain, 2 * trial.at_aim.spilled);
    if (ef)
        return ROWS_PER_EF * (ef - SHORT_WALK) <= now->count / layout->lists * nprobe;
    if (more < now->count)
        return lists_are_weak(layout, trial.at_aim);
    return layout->aim <= HIGHEST_FOR_GRAPH || lists_are_weak(layout, trial.at_tail);
}

/* Where neighbours are scattered, the CPU's lists get codes, which one query reads twice as fast as
 * it does a screen. Elsewhere neighbours may be too close together for codes to tell apart. */
voisin_status vs_auto_revise(const voisin_index *index, int64_t more, vs_list_trial trial,
                             vs_metadata *layout)
{
    vs_metadata lists = *layout, candidates[3];
    lists.spilled = spilling_pays(trial.at_aim);
    int count = 0;
    if (graph_suits(index, more, layout, trial))
        candidates[count++] = layout_of(index, 0, "Graph32");
    if (!lists_pay(index, &lists, lists.spilled ? trial.at_aim.spilled : trial.at_aim.plain)) {
        candidates[count++] = layout_of(index, 0, "Flat");
    } else if (is_on_cpu(index) && layout->dim >= FEWEST_DIMS_FOR_CODES &&
               spilling_pays(trial.at_tail)) {
        const char *codes =
            layout->dim < FEWEST_DIMS_FOR_2_BITS ? "RaBitQ4,Refine(Flat)" : "RaBitQ2,Refine(Flat)";
        candidates[count] = lists;
        candidates[count++].codec = layout_of(index, layout->lists, codes).codec;
    }
    candidates[count++] = lists;
    memory_survey memory;
    VS_TRY(survey(index, &memory));
    int64_t rows = VS_MIN(index->metadata.count + more, VOISIN_MAX_ROWS);
    for (const vs_metadata *best = candidates; best < candidates + count; best++) {
        if (fits(index, best, rows, &memory) && (!vs_auto_is_worth_building(index, best) ||
                                                 bytes_for(index, *best, rows) <= memory.free)) {
            *layout = *best;
            break;
        }
    }
    return VOISIN_OK;
}

/* The rows may have drifted since the trial. A new graph with long walks is compared with lists. */
voisin_status vs_auto_review(const voisin_index *index, vs_metadata *layout, bool *changes)
{
    const vs_metadata *now = &index->metadata;
    *changes = false;
    bool doubtful = now->turnover == 0 && measured_ef(index) > SHORT_WALK;
    if (now->whole_on_host || now->recall.changes || !(doubtful || has_proved_slow(index)))
        return VOISIN_OK;
    memory_survey memory;
    VS_TRY(survey(index, &memory));
    int64_t lists = now->kind->has_graph ? count_lists(index, now->count, &memory) : 0;
    *layout = layout_of(index, lists, "Flat");
    *changes = bytes_for(index, *layout, now->count) <= memory.free;
    return VOISIN_OK;
}

void vs_auto_advise(const voisin_index *index, int64_t more)
{
    static const char *const codes[] = {"SQfp16", "RaBitQ8", "RaBitQ4", "RaBitQ2", "RaBitQ1"};
    if (index->metadata.metric == VOISIN_METRIC_HAMMING)
        return;
    vs_message failure;
    vs_message_save(&failure);
    int64_t rows = VS_MIN(index->metadata.count + more, VOISIN_MAX_ROWS);
    memory_survey memory = {0};
    survey(index, &memory);
    memory = (memory_survey){memory.free + memory.held, 0};
    char spec[VS_SPEC_BYTES] = "";
    for (size_t i = 0; i < VS_COUNT(codes) && !spec[0]; i++) {
        vs_metadata lossy = layout_of(index, count_lists(index, rows, &memory), codes[i]);
        if (fits(index, &lossy, rows, &memory))
            vs_spec_name(&lossy, spec, sizeof spec);
    }
    vs_message_restore(&failure);
    vs_set_message("%s. Auto never discards precision, and %s%s would hold %" PRId64 " rows",
                   voisin_last_error(), spec[0] ? "the lossy spec " : "not even 1-bit codes", spec,
                   rows);
}
