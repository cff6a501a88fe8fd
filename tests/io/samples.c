/* Builds, saves and compares the sample indexes. See samples.h. */
#include "io/samples.h"

#define MOST_LISTS 4
#define MOST_DIM 64
#define QUERIES 5
#define K 7

const sample samples[] = {
    {"flat", "Flat", .dim = 5, .count = 11},
    {"empty", "Flat", .dim = 8, .metric = VOISIN_METRIC_IP},
    {"cosine", "Flat", .dim = 4, .count = 6, .metric = VOISIN_METRIC_COSINE, .with_ids = true},
    {"survey", "Flat", .dim = 3, .count = 9, .float64 = true},
    {"halves", "SQfp16", .dim = 5, .count = 13, .metric = VOISIN_METRIC_IP, .with_ids = true},
    {"lists", "IVF4,Flat", .dim = 4, .count = 17, .metric = VOISIN_METRIC_IP,
     .routing = VOISIN_ROUTING_L2, .nprobe = 3, .with_ids = true},
    {"survey_lists", "IVF2,Flat", .dim = 2, .count = 7, .float64 = true},
    {"residuals", "IVF3,SQfp16", .dim = 7, .count = 15},
    {"products", "IVF2,SQfp16", .dim = 3, .count = 8, .metric = VOISIN_METRIC_IP,
     .residual = VOISIN_RESIDUAL_YES},
    {"whole", "IVF2,SQfp16", .dim = 3, .count = 8, .metric = VOISIN_METRIC_IP},
    {"events", "IVF2,Flat", .dim = 5, .count = 6, .float64 = true},
    {"untrained", "IVF4,Flat", .dim = 6, .untrained = true},
    {"codes", "RaBitQ2", .dim = 19, .count = 9, .with_ids = true, .coded = true},
    {"refined", "IVF2,RaBitQ4,Refine(SQfp16)", .dim = 6, .count = 10, .metric = VOISIN_METRIC_IP,
     .coded = true},
    {"refined_survey", "SQ8,Refine(Flat)", .dim = 3, .count = 8, .float64 = true, .coded = true},
    {"product", "IVF2,PQ3x2", .dim = 6, .count = 10, .with_ids = true, .coded = true,
     .codebook = true},
    {"scalar", "QT_6bit", .dim = 5, .count = 9, .coded = true, .codebook = true},
    {"untrained_codes", "RaBitQ1,Refine(Flat)", .dim = 5, .untrained = true, .coded = true},
    /* These are large enough to have a screen, or a tree of two levels. */
    {"screened", "Flat", .dim = 16, .count = 32, .since_version_2 = true},
    {"screened_lists", "IVF2,SQfp16", .dim = 16, .count = 32, .with_ids = true,
     .since_version_2 = true},
    {"spilled", "IVF4_Spill,Flat", .dim = 16, .count = 32, .nprobe = 1, .with_ids = true,
     .since_version_2 = true},
    {"spilled_codes", "IVF3_Spill,RaBitQ2,Refine(Flat)", .dim = 9, .count = 12, .nprobe = 1,
     .coded = true},
    {"cloud", "Flat", .dim = 2, .count = 130, .with_ids = true, .since_version_2 = true},
    /* Rows repeat after 23, so these have copies. The first has sketches too. */
    {"graph", "Graph4", .dim = 33, .count = 25, .nprobe = 2, .since_version_2 = true},
    {"graph_halves", "Graph6,SQfp16", .dim = 3, .count = 30, .metric = VOISIN_METRIC_IP,
     .nprobe = 40, .with_ids = true, .since_version_2 = true},
    {"graph_codes", "Graph4,RaBitQ2,Refine(Flat)", .dim = 9, .count = 30, .nprobe = 2,
     .coded = true},
    {"graph_product", "Graph4,PQ3x2", .dim = 6, .count = 30, .nprobe = 2, .with_ids = true,
     .coded = true, .codebook = true},
    {0},
};

voisin_device *device;

int device_open(void **state)
{
    (void)state;
    const char *name = getenv("VOISIN_TEST_DEVICE");
    return voisin_device_open(name ? name : "cpu", NULL, &device) != VOISIN_OK;
}

int device_close(void **state)
{
    (void)state;
    size_t leaked = voisin_device_memory_used(device);
    voisin_device_release(device);
    return leaked != 0;
}

/* Multiples of a quarter, which float16 holds. For float64 they are offset so far that float32
 * would round them. */
static voisin_array rows_of(const sample *kind, int64_t first, int64_t count)
{
    voisin_type type = kind->float64 ? VOISIN_TYPE_F64 : VOISIN_TYPE_F32;
    void *values = calloc((size_t)(count * kind->dim) + 1, sizeof(double));
    assert_non_null(values);
    for (int64_t i = 0; i < count * kind->dim; i++) {
        double value = (double)((7 * (first + i / kind->dim) + 3 * (i % kind->dim)) % 23 - 11) / 4;
        if (kind->float64)
            ((double *)values)[i] = value + 1e9;
        else
            ((float *)values)[i] = (float)value;
    }
    return voisin_array_of(type, values, count, kind->dim);
}

voisin_index *sample_create(const sample *kind)
{
    voisin_index *index;
    voisin_index_params params = {.dim = kind->dim,
                                  .spec = kind->spec,
                                  .metric = kind->metric,
                                  .routing = kind->routing,
                                  .residual = kind->residual,
                                  .nprobe = kind->nprobe,
                                  .ef = kind->nprobe};
    assert_ok(voisin_index_create(device, &params, &index));
    voisin_index_info info;
    assert_ok(voisin_index_describe(index, &info));
    if (!info.trained && !kind->untrained) {
        voisin_array centroids = rows_of(kind, 0, info.lists ? info.lists : 1);
        voisin_train_params training = {.centroids = centroids};
        if (kind->codebook)
            training = (voisin_train_params){.rows = centroids};
        assert_ok(voisin_index_train(index, &training));
        free(centroids.data);
    }
    if (kind->count == 0)
        return index;

    /* With ids, one more row is added and removed, so that the next id differs from the count. */
    int64_t count = kind->count + kind->with_ids;
    int64_t *ids = calloc((size_t)count, sizeof *ids);
    assert_non_null(ids);
    for (int64_t i = 0; i < kind->count; i++)
        ids[i] = ((int64_t)1 << 40) + i * 5 % 12;
    voisin_add_params adding = {.rows = rows_of(kind, 0, count)};
    if (kind->with_ids)
        adding.ids = voisin_array_i64(ids, count, 1);
    assert_ok(voisin_index_add(index, &adding));
    voisin_remove_params removing = {.ids = voisin_array_i64(ids + count - 1, 1, 1)};
    if (kind->with_ids)
        assert_ok(voisin_index_remove(index, &removing, NULL));
    free(adding.rows.data);
    free(ids);
    return index;
}

const sample *sample_named(const char *name)
{
    const sample *kind = samples;
    while (strcmp(kind->name, name) != 0)
        kind++;
    return kind;
}

bool sample_suits(const sample *kind, voisin_format format)
{
    return format == VOISIN_FORMAT_VOISIN ||
           (!kind->float64 && (!kind->coded || kind->codebook) &&
            kind->metric != VOISIN_METRIC_COSINE && !strstr(kind->spec, "_Spill"));
}

/* Its rows, ids and lists, one after the other. The caller frees them. */
static double *contents_of(voisin_index *index, const voisin_index_info *info)
{
    int64_t count = info->count;
    double *values = calloc((size_t)(count * (info->dim + 2)) + 1, sizeof *values);
    assert_non_null(values);
    voisin_export_params params = {
        .count = count,
        .out_rows = voisin_array_f64(values + 2 * count, count, info->dim),
        .out_ids = voisin_array_of(VOISIN_TYPE_I64, values, count, 1),
    };
    if (info->lists)
        params.out_lists = voisin_array_of(VOISIN_TYPE_I64, values + count, count, 1);
    assert_ok(voisin_index_export(index, &params));
    return values;
}

typedef struct behaviour {
    double centroids[MOST_LISTS * MOST_DIM];
    int64_t ids[QUERIES * K];
    float distances[QUERIES * K];
} behaviour;

static void observe(voisin_index *index, const voisin_index_info *info, behaviour *out)
{
    memset(out, 0, sizeof *out);
    voisin_export_params exporting = {.out_centroids =
                                          voisin_array_f64(out->centroids, info->lists, info->dim)};
    if (info->lists)
        assert_ok(voisin_index_export(index, &exporting));
    sample shape = {.dim = info->dim, .float64 = info->type == VOISIN_TYPE_F64};
    voisin_search_params params = {
        .queries = rows_of(&shape, 100, QUERIES),
        .k = K,
        .out_ids = voisin_array_i64(out->ids, QUERIES, K),
        .out_distances = voisin_array_f32(out->distances, QUERIES, K),
    };
    assert_ok(voisin_index_search(index, &params));
    free(params.queries.data);
}

void assert_same_index(voisin_index *found, voisin_index *expected, voisin_format format)
{
    voisin_index_info a, b;
    assert_ok(voisin_index_describe(found, &a));
    assert_ok(voisin_index_describe(expected, &b));
    assert_string_equal(a.spec, b.spec);
    const int64_t own[] = {a.dim, a.metric, a.routing, a.type, a.trained, a.nprobe, a.count};
    const int64_t other[] = {b.dim, b.metric, b.routing, b.type, b.trained, b.nprobe, b.count};
    assert_memory_equal(own, other, sizeof own);
    assert_int_equal(a.residual, b.residual);
    if (!a.trained)
        return;
    behaviour seen[2];
    observe(found, &a, &seen[0]);
    observe(expected, &b, &seen[1]);
    assert_memory_equal(&seen[0], &seen[1], sizeof *seen);
    if (format == VOISIN_FORMAT_FAISS)
        return;
    assert_int_equal(a.next_id, b.next_id);
    assert_int_equal(a.positional, b.positional);
    double *contents[] = {contents_of(found, &a), contents_of(expected, &b)};
    assert_memory_equal(contents[0], contents[1], (size_t)(a.count * (a.dim + 2)) * sizeof(double));
    free(contents[0]);
    free(contents[1]);
}

static bool append(void *user, const void *bytes, size_t size)
{
    tape *to = user;
    char *longer = size > 0 ? realloc(to->bytes, to->size + size) : NULL;
    if (!longer)
        return false;
    memcpy(longer + to->size, bytes, size);
    to->bytes = longer;
    to->size += size;
    return true;
}

void tape_save(tape *to, voisin_index *index, voisin_save_params params)
{
    params.writer = (voisin_writer){append, to};
    assert_ok(voisin_index_save(index, &params));
}

tape sample_file(const sample *kind, voisin_format format)
{
    tape file = {0};
    voisin_index *index = sample_create(kind);
    tape_save(&file, index, (voisin_save_params){.format = format});
    voisin_index_release(index);
    return file;
}

static int64_t play(void *user, void *bytes, size_t size)
{
    tape *from = user;
    size = size < from->size - from->at ? size : from->size - from->at;
    size = from->step && from->step < size ? from->step : size;
    memcpy(bytes, from->bytes + from->at, size);
    from->at += size;
    return (int64_t)size;
}

voisin_status tape_load(tape *from, voisin_load_params params, voisin_index **out)
{
    params.reader = (voisin_reader){play, from};
    return voisin_index_load(device, &params, out);
}
