/* Seeded sequences of every operation on every kind of index, against the reference of model.h.
 * VOISIN_TEST_SCALE multiplies their number. */
#include <math.h>

#include "conformance/codes.h"
#include "conformance/graphs.h"
#include "conformance/model.h"

#define CAPACITY 1500
#define STEPS 48
#define FILTERS 6

typedef struct trial {
    model m;
    voisin_device *const *devices; /* That it may move to. */
    size_t device_count;
    bool lattice;                         /* Few different values, so many ties. */
    const model_filter *filters[FILTERS]; /* They are kept while the index changes. */
} trial;

static int64_t below(int64_t limit)
{
    return (int64_t)random_below((uint64_t)limit);
}

/* Small ones are as likely as large ones. */
static int64_t size_up_to(int64_t limit)
{
    return (int64_t)pow((double)limit + 2, random_uniform()) - 1;
}

static table some_rows(const trial *t, int64_t count)
{
    table rows = table_normal(count, t->m.rows.dim, 3, t->lattice ? 1 : 9);
    for (int64_t i = 0; i < count * rows.dim && t->lattice; i++)
        rows.values[i] = rint(rows.values[i]);
    return rows;
}

static voisin_type some_type(void)
{
    return below(2) ? VOISIN_TYPE_F32 : (voisin_type)(VOISIN_TYPE_F32 + below(6));
}

/* Mostly ids that rows have. */
static id_list some_ids(const model *m, int64_t count, bool strangers)
{
    id_list ids = ids_below(count, CAPACITY);
    for (int64_t i = 0; i < count; i++)
        ids.values[i] = m->rows.rows && (!strangers || below(8)) ? m->ids[below(m->rows.rows)]
                                                                 : ids.values[i] - 9;
    return ids;
}

/* NOLINTNEXTLINE(misc-no-recursion): it stops at a depth of 2 */
static const model_filter *new_filter(const trial *t, int depth)
{
    int64_t choice = below(depth < 2 ? 7 : 4), low = below(CAPACITY) - 200;
    if (choice < 2)
        return filter_of_ids(some_ids(&t->m, size_up_to(choice ? CAPACITY : 9), true));
    if (choice == 2)
        return filter_of_range(low, low + size_up_to(CAPACITY));
    if (choice == 3)
        return filter_of_mask(below(CAPACITY), random_uniform());
    const model_filter *first = new_filter(t, depth + 1);
    if (choice < 6)
        return filter_not(first);
    return filter_join((voisin_filter_operation)below(3), first, new_filter(t, depth + 1));
}

/* Mostly one that has been used before. */
static const model_filter *some_filter(trial *t)
{
    const model_filter **kept = &t->filters[below(FILTERS)];
    *kept = *kept && below(12) ? *kept : new_filter(t, 0);
    if (below(6))
        return *kept;
    return filter_join(VOISIN_FILTER_AND, *kept,
                       filter_not(filter_of_ids(some_ids(&t->m, below(5), true))));
}

static question some_question(trial *t)
{
    question asked = {
        .queries = some_rows(t, size_up_to(12)),
        .type = some_type(),
        .k = 1 + size_up_to(60),
        .nprobe = below(10),
    };
    int64_t choice = below(5);
    asked.allow = choice == 0 ? some_ids(&t->m, size_up_to(CAPACITY), true) : NO_IDS;
    asked.filter = choice == 1 ? some_filter(t) : NULL;
    if (choice == 2)
        asked.filters = allocate((size_t)asked.queries.rows, sizeof(model_filter *));
    for (int64_t q = 0; asked.filters && q < asked.queries.rows; q++)
        asked.filters[q] = below(8) ? some_filter(t) : NULL;
    return asked;
}

static void add_some(trial *t)
{
    int64_t count = size_up_to((CAPACITY - t->m.rows.rows) / 2);
    id_list ids = below(3) ? NO_IDS : ids_below(count, below(2) ? 300 : INT64_MAX / 2);
    model_add(&t->m, some_rows(t, count), some_type(), ids);
}

static void upsert_some(trial *t)
{
    id_list ids = some_ids(&t->m, size_up_to((CAPACITY - t->m.rows.rows) / 2), true);
    qsort(ids.values, (size_t)ids.count, sizeof *ids.values, compare_ids);
    int64_t kept = 0;
    for (int64_t i = 0; i < ids.count; i++)
        if (ids.values[i] != -1 && (kept == 0 || ids.values[i] != ids.values[kept - 1]))
            ids.values[kept++] = ids.values[i];
    ids.count = kept;
    model_upsert(&t->m, some_rows(t, kept), some_type(), ids);
}

/* The radius is the distance of some result, so rows lie exactly on it. */
static void search_some_radius(trial *t)
{
    question asked = some_question(t);
    results found = model_search(&t->m, asked);
    asked.radius = found.queries ? found.distances[below(found.queries * found.k)] : 1;
    model_search_radius(&t->m, asked);
}

static void fetch_some(model *m)
{
    id_list ids = some_ids(m, size_up_to(40), below(2));
    for (int64_t i = below(60); i < ids.count; i += 1 + below(4))
        ids.values[i] = -1;
    model_fetch(m, ids);
}

/* Shards are the harder case. */
static voisin_split some_split(void)
{
    return below(2) ? VOISIN_SPLIT_SHARDS : (voisin_split)below(3);
}

static voisin_refine_on some_holder(const model *m)
{
    return m->refined ? (voisin_refine_on)below(4) : VOISIN_REFINE_ON_DEFAULT;
}

static void copy_somewhere(trial *t)
{
    voisin_device *to = t->devices[random_below(t->device_count)];
    voisin_copy_params params = {.split = some_split(), .refine_on = some_holder(&t->m)};
    voisin_index *copy;
    int64_t choice = below(3);
    if (choice == 0)
        copy = load(to, save(t->m.index), params.split);
    else if (choice == 1)
        copy = map(to, save(t->m.index));
    else
        assert_ok(voisin_index_copy(t->m.index, to, &params, &copy));
    model_replace(&t->m, to, copy);
}

static void start_over(trial *t)
{
    model_reset(&t->m);
    if (below(2))
        model_train(&t->m, (voisin_train_params){.rows = as_f32(some_rows(t, 30)), .rounds = 1});
}

static void step(trial *t)
{
    model *m = &t->m;
    int64_t count = m->rows.rows, first = below(count + 1), choice = below(50);
    m->resident = below(3) == 0;
    if (choice < 13)
        add_some(t);
    else if (choice < 14)
        model_remove_passing(m, some_filter(t));
    else if (choice < 20)
        model_remove(m, some_ids(m, size_up_to(count), true), below(6) == 0);
    else if (choice < 27 || choice >= 46)
        model_search(m, some_question(t));
    else if (choice < 30)
        search_some_radius(t);
    else if (choice < 33)
        fetch_some(m);
    else if (choice < 35)
        model_export(m, first, below(count - first + 1));
    else if (choice < 39)
        copy_somewhere(t);
    else if (choice < 44)
        upsert_some(t);
    else if (choice < 45)
        assert_ok(voisin_index_reserve(m->index, below(CAPACITY)));
    else
        start_over(t);
}

static void choose_codes(voisin_index_params *params, int seed)
{
    static const char *const specs[] = {"RaBitQ1",
                                        "IVF8,RaBitQ1,Refine(Flat)",
                                        "IVF8,RaBitQ2",
                                        "RaBitQ2,Refine(SQfp16)",
                                        "RaBitQ4",
                                        "RaBitQ4,Refine(Flat)",
                                        "IVF8,RaBitQ4,Refine(SQfp16)",
                                        "IVF8,RaBitQ8",
                                        "IVF8,RaBitQ8,Refine(Flat)",
                                        "IVF8,SQ8",
                                        "SQ8,Refine(Flat)",
                                        "Graph8,RaBitQ4,Refine(Flat)",
                                        "Graph6,SQ8"};
    params->spec = specs[(size_t)seed % COUNT(specs)];
    params->refine_on = strstr(params->spec, "Refine") ? (uint64_t)below(4) : 0;
    params->routing = params->spec[0] == 'I' ? params->routing : VOISIN_ROUTING_METRIC;
}

static void choose_spills(voisin_index_params *params, int seed)
{
    static const char *const specs[] = {"IVF8_Spill,Flat", "IVF8_Spill,SQfp16",
                                        "IVF8_Spill,RaBitQ8,Refine(Flat)", "IVF8_Spill,Flat",
                                        "IVF8_Spill,SQ8,Refine(SQfp16)"};
    params->spec = specs[(size_t)seed / 2 % COUNT(specs)];
    params->refine_on = strstr(params->spec, "Refine") ? (uint64_t)below(4) : 0;
    if (seed % 8 == 7)
        *params =
            (voisin_index_params){params->dim, "Auto", params->metric, .split = params->split};
}

void run_sequences(voisin_device *const *devices, size_t device_count, int first_seed, int count)
{
    static const int64_t dims[] = {1, 2, 3, 7, 20, 40, 3};
    const char *scale = getenv("VOISIN_TEST_SCALE");
    count *= scale ? (int)strtol(scale, NULL, 10) : 1;
    for (int seed = first_seed; seed < first_seed + count; seed++) {
        size_t mark = allocation_mark();
        seed_random((uint64_t)seed * 0x9e3779b97f4a7c15u);
        if (scale)
            print_message("sequence %d\n", seed);
        voisin_index_params params = {
            .dim = dims[seed % 7],
            .spec = seed % 9 < 7    ? kinds[seed % 4]
                    : seed % 9 == 7 ? "Graph4"
                                    : "Graph12,SQfp16",
            /* The reference cannot foresee a walk, so a graph is checked by itself. */
            .ef = CAPACITY,
            .metric = seed % 5 < 3 ? VOISIN_METRIC_L2 : (voisin_metric)(seed % 5 - 2),
            .routing = below(4) ? VOISIN_ROUTING_METRIC : (voisin_routing)below(3),
            .nprobe = below(3),
            .scratch_bytes = below(4) ? 0 : 1,
            .split = some_split(),
        };
        if (seed >= FIRST_SEED_OF_SPILLS)
            choose_spills(&params, seed);
        else if (seed >= FIRST_SEED_OF_CODES)
            choose_codes(&params, seed);
        trial t = {model_create(devices[0], params, CAPACITY), devices, device_count,
                   .lattice = !below(3)};
        voisin_array rows = table_encode(some_rows(&t, 8 + size_up_to(3000)), some_type(), 1);
        model_train(&t.m, (voisin_train_params){.rows = rows, .rounds = 2, .seed = (uint64_t)seed});
        for (int i = 0; i < STEPS; i++) {
            step(&t);
            if (params.spec[0] == 'G' && i % 4 == 3)
                assert_sound_graph(t.m.index);
        }
        model_export(&t.m, 0, t.m.rows.rows);
        model_search(&t.m, some_question(&t));
        voisin_index_release(t.m.index);
        release_filters();
        free_since(mark);
    }
}

/* Copies and saved files move between the device and the CPU. */
static void random_sequences_match_the_reference(void **state)
{
    (void)state;
    voisin_device *cpu;
    assert_ok(voisin_device_open("cpu", &(voisin_device_params){.threads = 1}, &cpu));
    run_sequences((voisin_device *[]){device, device, device, cpu}, 4, 0, 63);
    assert_int_equal(voisin_device_memory_used(cpu), 0);
    voisin_device_release(cpu);
}

static void run_on_several_devices(int first_seed, int count)
{
    require_codes();
    voisin_device *cpu = open_list("cpu", 0), *two = open_list("#,#", 0);
    run_sequences((voisin_device *[]){device, device, two, cpu}, 4, first_seed, count);
    assert_int_equal(voisin_device_memory_used(cpu) + voisin_device_memory_used(two), 0);
    voisin_device_release(cpu);
    voisin_device_release(two);
}

static void random_sequences_on_codes_match_the_reference(void **state)
{
    (void)state;
    run_on_several_devices(FIRST_SEED_OF_CODES, (int)sized(33, 11));
}

static void random_sequences_on_spilled_lists_and_auto_match_the_reference(void **state)
{
    (void)state;
    run_on_several_devices(FIRST_SEED_OF_SPILLS, (int)sized(32, 8));
}

int run_model_tests(void)
{
    const struct CMUnitTest tests[] = {
        HOST_TEST(random_sequences_match_the_reference),
        HOST_TEST(random_sequences_on_codes_match_the_reference),
        HOST_TEST(random_sequences_on_spilled_lists_and_auto_match_the_reference),
    };
    return cmocka_run_group_tests_name("model", tests, NULL, NULL);
}
