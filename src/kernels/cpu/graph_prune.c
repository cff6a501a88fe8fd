/* Choosing a row's edges from candidates, as Vamana does. Candidates are taken nearest first. One
 * is "shadowed", and passed over, if it is nearer to a chosen row than to the row itself: a walk
 * will get to it through that chosen row. If edges are left over, later rounds ask for a deeper
 * shadow.
 *
 * Each candidate is held as its distance from the row and its direction, which is a unit vector in
 * int16. So the choice is as precise in a tight cluster as in a wide one. For ip and cosine,
 * distances and directions are between the rows brought to unit length. For ip the order is still
 * that of the inner products, so that edges lead to the rows that a search is after. Rows of bits
 * need no directions: a Hamming distance is a squared distance, and is quick to count. */
#include "kernels/cpu/exact.h"
#include "kernels/cpu/graph.h"
#include "kernels/linking.h"

#define ONE 32000.0f /* The length of a direction. */
#define CANDIDATES_PER_EDGE 5
#define FETCH_AHEAD 2

static const double shadows[] = {VS_SHADOW_FACTORS};

typedef struct edge_candidate {
    double key;    /* Lower is nearer. */
    double length; /* Its distance from the row. */
    double gap;    /* Its least squared distance from a chosen candidate that is nearer... */
    int compared;  /* ...among the first this many of those. */
    int place;     /* In `order`. */
    int32_t row;
    bool pinned, chosen;
    const int16_t *direction;
} edge_candidate;

struct vs_pruner {
    const vs_graph_kernels *kernels;
    const vs_rows *rows;
    int64_t dim, depth;
    int degree, capacity, count;
    int32_t row;
    double norm;   /* Of the row, unless the metric is l2. */
    bool precise;  /* `origin` cannot stand for the row, which float64 arithmetic then handles. */
    float *origin; /* The row, at unit length unless the metric is l2. */
    float *decoded, *difference;
    int16_t *directions;
    edge_candidate *candidates, **order, **chosen;
};

typedef struct pruner_layout {
    size_t floats, directions, candidates, pointers, end;
} pruner_layout;

static pruner_layout lay_out(int64_t dim, int64_t degree)
{
    size_t depth = (size_t)vs_round_up(dim, 16), capacity = (size_t)degree * CANDIDATES_PER_EDGE;
    pruner_layout at = {0};
    vs_size_take(&at.end, 1, sizeof(vs_pruner));
    at.floats = vs_size_take(&at.end, 3 * depth, sizeof(float));
    at.directions = vs_size_take(&at.end, capacity * depth, sizeof(int16_t));
    at.candidates = vs_size_take(&at.end, capacity, sizeof(edge_candidate));
    at.pointers = vs_size_take(&at.end, 2 * capacity, sizeof(edge_candidate *));
    return at;
}

size_t vs_pruner_bytes(int64_t dim, int64_t degree)
{
    return lay_out(dim, degree).end;
}

vs_pruner *vs_pruner_at(void *memory, const voisin_device *cpu, const vs_rows *rows, int64_t degree)
{
    pruner_layout at = lay_out(rows->stored.cols, degree);
    char *base = memory;
    vs_pruner *pruner = memory;
    *pruner = (vs_pruner){.kernels = vs_graph_kernels_of(vs_level_of(cpu)),
                          .rows = rows,
                          .dim = rows->stored.cols,
                          .depth = vs_round_up(rows->stored.cols, 16),
                          .degree = (int)degree,
                          .capacity = (int)degree * CANDIDATES_PER_EDGE,
                          .origin = (float *)(base + at.floats),
                          .directions = (int16_t *)(base + at.directions),
                          .candidates = (edge_candidate *)(base + at.candidates),
                          .order = (edge_candidate **)(base + at.pointers)};
    pruner->decoded = pruner->origin + pruner->depth;
    pruner->difference = pruner->decoded + pruner->depth;
    pruner->chosen = pruner->order + pruner->capacity;
    memset(pruner->difference, 0, (size_t)pruner->depth * sizeof(float));
    return pruner;
}

/* Whether a sum of squares in float32 has neither overflowed nor lost its precision. */
static bool is_ordinary(float square)
{
    return square > 0x1p-80f && square < 0x1p80f;
}

static double precise_norm(const vs_pruner *pruner, vs_row row)
{
    double square = 0;
    for (int64_t j = 0; j < pruner->dim; j++)
        square += vs_row_value(row, j) * vs_row_value(row, j);
    return sqrt(square);
}

static bool has_bits(const vs_pruner *pruner)
{
    return pruner->rows->metric == VOISIN_METRIC_HAMMING;
}

static double hamming(const vs_pruner *pruner, int32_t a, int32_t b)
{
    const voisin_array *stored = &pruner->rows->stored;
    return pruner->kernels->hamming(vs_row_at(stored, a), vs_row_at(stored, b),
                                    (size_t)pruner->dim);
}

void vs_pruner_begin(vs_pruner *pruner, int32_t row)
{
    vs_row stored = vs_row_of(pruner->rows, row);
    bool l2 = pruner->rows->metric == VOISIN_METRIC_L2;
    pruner->row = row;
    pruner->count = 0;
    if (has_bits(pruner))
        return;
    pruner->precise = stored.f64;
    if (!stored.f64) {
        const float *values = vs_row_read(stored, 0, pruner->dim, pruner->decoded);
        float square = l2 ? 1 : pruner->kernels->dot(values, values, pruner->dim);
        pruner->precise = !is_ordinary(square);
        pruner->norm = sqrtf(square);
        float gain = pruner->precise ? 0 : 1 / sqrtf(square);
        for (int64_t j = 0; j < pruner->dim; j++)
            pruner->origin[j] = gain * values[j];
    }
    if (pruner->precise && !l2)
        pruner->norm = precise_norm(pruner, stored);
}

/* Sets `difference` to the direction of another row, and returns its distance. */
static double find_precisely(const vs_pruner *pruner, vs_row other, double *norm)
{
    vs_row own = vs_row_of(pruner->rows, pruner->row);
    double gain = 1, own_gain = 1, square = 0;
    if (pruner->rows->metric != VOISIN_METRIC_L2) {
        *norm = precise_norm(pruner, other);
        gain = *norm > 0 ? 1 / *norm : 0;
        own_gain = pruner->norm > 0 ? 1 / pruner->norm : 0;
    }
    for (int64_t j = 0; j < pruner->dim; j++) {
        double gap = gain * vs_row_value(other, j) - own_gain * vs_row_value(own, j);
        square += gap * gap;
    }
    bool usable = square > 0 && square < INFINITY; /* A mapped file may be damaged. */
    double inverse = vs_inverse_norm(square);
    for (int64_t j = 0; j < pruner->dim; j++) {
        double gap = gain * vs_row_value(other, j) - own_gain * vs_row_value(own, j);
        pruner->difference[j] = usable ? (float)(gap * inverse) : 0;
    }
    return usable ? sqrt(square) : 0;
}

static void measure(const vs_pruner *pruner, edge_candidate *candidate, int16_t *direction)
{
    const vs_graph_kernels *kernels = pruner->kernels;
    voisin_metric metric = pruner->rows->metric;
    candidate->gap = INFINITY;
    candidate->compared = 0;
    candidate->chosen = false;
    if (has_bits(pruner)) {
        candidate->key = candidate->length = sqrt(hamming(pruner, pruner->row, candidate->row));
        return;
    }
    vs_row other = vs_row_of(pruner->rows, candidate->row);
    float square = 0, own_square = 1, gain = ONE;
    if (!pruner->precise) {
        const float *values = vs_row_read(other, 0, pruner->dim, pruner->decoded);
        own_square = metric == VOISIN_METRIC_L2 ? 1 : kernels->dot(values, values, pruner->dim);
        if (is_ordinary(own_square))
            square = kernels->subtract(values, 1 / sqrtf(own_square), pruner->origin, pruner->dim,
                                       pruner->difference);
    }
    double norm = sqrtf(own_square);
    if (is_ordinary(square)) {
        candidate->length = sqrtf(square);
        gain /= sqrtf(square);
    } else {
        candidate->length = find_precisely(pruner, other, &norm);
    }
    if (direction)
        kernels->round(pruner->difference, gain, pruner->depth, direction);
    candidate->direction = direction;
    candidate->key = candidate->length;
    if (metric == VOISIN_METRIC_IP)
        candidate->key = norm * (candidate->length * candidate->length / 2 - 1);
}

double vs_pruner_length(const vs_pruner *pruner, int32_t other)
{
    edge_candidate candidate = {.row = other};
    measure(pruner, &candidate, NULL);
    return candidate.length;
}

static bool comes_before(const edge_candidate *a, const edge_candidate *b)
{
    return a->key < b->key || (a->key == b->key && a->row < b->row);
}

/* Measures the candidates, and sorts them into `order`. They mostly come in order. */
static int sort_candidates(const vs_pruner *pruner)
{
    const voisin_array *stored = &pruner->rows->stored;
    size_t row_bytes = vs_array_row_bytes(stored);
    int count = 0;
    for (int i = 0; i < pruner->count; i++) {
        edge_candidate *next = &pruner->candidates[i];
        if (i + FETCH_AHEAD < pruner->count)
            vs_row_fetch_all(stored, next[FETCH_AHEAD].row, row_bytes);
        measure(pruner, next, pruner->directions + i * pruner->depth);
        int at = count++;
        for (; at > 0 && comes_before(next, pruner->order[at - 1]); at--)
            pruner->order[at] = pruner->order[at - 1];
        pruner->order[at] = next;
    }
    for (int i = 0; i < count; i++)
        pruner->order[i]->place = i;
    return count;
}

/* Lowers a candidate's gap to its squared distance from each of up to VS_PRODUCTS others. They are
 * taken together so that the processor need not guess the outcome of each. */
static inline void compare(const vs_pruner *pruner, edge_candidate *one, edge_candidate **others,
                           int count)
{
    double gap = one->gap;
    if (has_bits(pruner)) {
        for (int i = 0; i < count; i++) {
            double between = hamming(pruner, one->row, others[i]->row);
            gap = VS_MIN(gap, between);
        }
        one->gap = gap;
        return;
    }
    const int16_t *directions[VS_PRODUCTS];
    int32_t products[VS_PRODUCTS];
    for (int i = 0; i < VS_PRODUCTS; i++) {
        others[i] = others[i < count ? i : 0];
        directions[i] = others[i]->direction;
    }
    pruner->kernels->products(one->direction, directions, pruner->depth, products);
    for (int i = 0; i < VS_PRODUCTS; i++) {
        double a = one->length, b = others[i]->length,
               cosine = products[i] * (1 / ((double)ONE * ONE));
        double between = a * a + b * (b - 2 * a * cosine);
        gap = VS_MIN(gap, between);
    }
    one->gap = gap;
}

static bool is_shadowed(const vs_pruner *pruner, edge_candidate *candidate, int chosen,
                        double limit)
{
    double a = candidate->length, least = a * a / limit + DBL_MIN;
    while (candidate->gap >= least && candidate->compared < chosen) {
        edge_candidate *nearer[VS_PRODUCTS];
        int count = 0, next = candidate->compared;
        for (; next < chosen && count < VS_PRODUCTS; next++) {
            nearer[count] = pruner->chosen[next];
            count += nearer[count]->place < candidate->place;
        }
        candidate->compared = next;
        if (count)
            compare(pruner, candidate, nearer, count);
    }
    return candidate->gap < least;
}

/* Keeps only the chosen candidates, the nearest first. */
static void choose(vs_pruner *pruner)
{
    int count = sort_candidates(pruner), chosen = 0;
    for (int i = 0; i < count && chosen < pruner->degree; i++) {
        edge_candidate *candidate = pruner->order[i];
        candidate->chosen = candidate->pinned;
        pruner->chosen[chosen] = candidate;
        chosen += candidate->pinned;
    }
    for (size_t round = 0; round < VS_COUNT(shadows); round++) {
        for (int i = 0; i < count && chosen < pruner->degree; i++) {
            edge_candidate *candidate = pruner->order[i];
            if (candidate->chosen || is_shadowed(pruner, candidate, chosen, shadows[round]))
                continue;
            candidate->chosen = true;
            pruner->chosen[chosen++] = candidate;
        }
    }
    struct {
        int32_t row;
        bool pinned;
    } kept[VOISIN_MAX_DEGREE];
    pruner->count = 0;
    for (edge_candidate **next = pruner->order; next < pruner->order + count; next++) {
        if (!(*next)->chosen)
            continue;
        kept[pruner->count].row = (*next)->row;
        kept[pruner->count++].pinned = (*next)->pinned;
    }
    for (int i = 0; i < pruner->count; i++)
        pruner->candidates[i] = (edge_candidate){.row = kept[i].row, .pinned = kept[i].pinned};
}

void vs_pruner_offer(vs_pruner *pruner, int32_t candidate, bool pinned)
{
    if (candidate == pruner->row)
        return;
    for (edge_candidate *known = pruner->candidates; known < pruner->candidates + pruner->count;
         known++) {
        if (known->row == candidate) {
            known->pinned |= pinned;
            return;
        }
    }
    if (pruner->count == pruner->capacity)
        choose(pruner);
    pruner->candidates[pruner->count++] = (edge_candidate){.row = candidate, .pinned = pinned};
}

void vs_pruner_end(vs_pruner *pruner, int32_t *edges)
{
    choose(pruner);
    for (int i = 0; i < pruner->degree; i++)
        edges[i] = i < pruner->count ? pruner->candidates[i].row : VS_NO_EDGE;
}
