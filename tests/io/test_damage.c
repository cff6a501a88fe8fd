/* Damaged index files. An ordinary load and a verification refuse them. A mapped load may accept
 * one, and the index must then make no wild access and never hang, which the sanitizers watch for.
 *
 * These tests take one case in STRIDE, unless VOISIN_TEST_EXHAUSTIVE is set. */
#include <sys/mman.h>
#include <unistd.h>

#include "io/damage.h"
#include "io/samples.h"

#define STRIDE 211

static size_t stride = STRIDE;
static int descriptor;
static char path[64];

static void write_file(const char *bytes, size_t size)
{
    assert_int_equal(ftruncate(descriptor, (off_t)size), 0);
    assert_int_equal(pwrite(descriptor, bytes, size, 0), size);
}

static voisin_status load(bool map, voisin_index **out)
{
    return voisin_index_load(device, &(voisin_load_params){.path = path, .map = map}, out);
}

static void assert_refused_whole(const char *words)
{
    voisin_index *index;
    assert_fails(VOISIN_ERROR_FORMAT, words, load(false, &index));
    assert_fails(VOISIN_ERROR_FORMAT, words,
                 voisin_index_verify(&(voisin_verify_params){.path = path}));
}

/* Returns whether the file was accepted. */
static bool map_and_use(void)
{
    voisin_index *index;
    voisin_status status = load(true, &index);
    if (status != VOISIN_OK) {
        assert_true(status == VOISIN_ERROR_FORMAT || status == VOISIN_ERROR_UNSUPPORTED);
        assert_true(is_printable(voisin_last_error()));
        return false;
    }
    use_every_way(index, device);
    voisin_index_release(index);
    return true;
}

static void every_truncation_is_refused(void **state)
{
    (void)state;
    size_t turn = 0;
    FOR_EACH_FILE (kind, format) {
        tape file = sample_file(kind, format);
        while (--file.size > 0) {
            if (turn++ % VS_MIN(stride, 7) != 0)
                continue;
            voisin_index *index;
            write_file(file.bytes, file.size);
            assert_refused_whole("the file is truncated");
            assert_fails(VOISIN_ERROR_FORMAT, "the file is truncated", load(true, &index));
        }
        free(file.bytes);
    }
}

/* A mapped load compares the checksums of a small file's sections. So each flip is tried again with
 * the checksums repaired, which is how a large file's unread sections look to that load. */
static void every_bit_flip_is_refused_or_harmless(void **state)
{
    (void)state;
    size_t turn = 0, tried = 0, accepted = 0;
    FOR_EACH_FILE (kind, format) {
        tape file = sample_file(kind, format);
        char *bytes = malloc(file.size);
        assert_non_null(bytes);
        for (size_t bit = 0; bit < 8 * file.size; bit++) {
            if (turn++ % stride != 0)
                continue;
            memcpy(bytes, file.bytes, file.size);
            bytes[bit / 8] = (char)(bytes[bit / 8] ^ 1 << bit % 8);
            write_file(bytes, file.size);
            if (format == VOISIN_FORMAT_VOISIN) {
                assert_refused_whole(bit < 32 ? "is not an index file" : "is damaged");
                assert_false(map_and_use());
                repair_checksums(bytes, file.size);
                write_file(bytes, file.size);
            }
            tried++;
            accepted += map_and_use();
        }
        free(bytes);
        free(file.bytes);
    }
    print_message("%zu of %zu damaged files were mapped and used\n", accepted, tried);
    assert_true(accepted > tried / 2);
}

static uint32_t draw(uint64_t *random, size_t limit)
{
    *random = *random * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)((*random >> 32) % limit);
}

/* Overwrites some of a section's 32-bit words, at a regular step, with one wild value. */
static void scribble(char *bytes, size_t size, uint64_t *random)
{
    /* As float32, or as the high half of a float64: NaN, infinity, and the largest finite values.
     */
    static const uint32_t wild[] = {0xffffffff, 0x7fffffff, 0x7f800000, 0xff800000, 0x7ff00000,
                                    0xfff00000, 0x7f7fffff, 0xff7fffff, 0x7fe00000, 0xffe00000,
                                    0x7c00fc00, 0,          1};
    static const size_t steps[] = {1, 1, 2, 3, 7, 61};
    uint32_t word = wild[draw(random, VS_COUNT(wild))];
    size_t words = size / 4, step = steps[draw(random, VS_COUNT(steps))];
    size_t first = draw(random, 4) ? draw(random, words) : 0;
    size_t end = first + (step << draw(random, 17));
    for (size_t i = first; i < VS_MIN(end, words); i += step)
        vs_store_unsigned(bytes + 4 * i, word, 4);
}

/* These have enough rows for a warm-up, for duplicates, for a deep tree, and to measure recall. */
static void wild_values_in_any_section_are_harmless(void **state)
{
    (void)state;
    static const sample large[] = {
        {.spec = "Flat", .dim = 16, .count = 4500},
        {.spec = "Flat", .dim = 16, .count = 1500, .metric = VOISIN_METRIC_IP, .float64 = true},
        {.spec = "SQfp16", .dim = 6, .count = 1500, .metric = VOISIN_METRIC_COSINE},
        {.spec = "IVF4,Flat", .dim = 16, .count = 1500, .nprobe = 2},
        {.spec = "IVF4,SQfp16", .dim = 16, .count = 1500, .with_ids = true},
        {.spec = "Graph4", .dim = 33, .count = 1100, .nprobe = 4},
        {.spec = "IVF4,RaBitQ1", .dim = 70, .count = 1500, .with_ids = true},
        {.spec = "IVF4,PlainRaBitQ2", .dim = 9, .count = 1500, .metric = VOISIN_METRIC_IP},
        {.spec = "RaBitQ4,Refine(Flat)", .dim = 16, .count = 1500},
        {.spec = "IVF4,SQ8,Refine(SQfp16)",
         .dim = 9,
         .count = 1500,
         .metric = VOISIN_METRIC_COSINE},
        {.spec = "Flat", .dim = 3, .count = 1201},
        {.spec = "Flat", .dim = 2, .count = 1201, .float64 = true, .with_ids = true},
    };
    uint64_t random = 1;
    size_t tried = 0, accepted = 0;
    for (const sample *kind = large; kind < large + VS_COUNT(large); kind++) {
        tape file = sample_file(kind, VOISIN_FORMAT_VOISIN);
        char *bytes = malloc(file.size);
        assert_non_null(bytes);
        for (size_t round = 0; round < (stride > 1 ? 12 : 1500); round++, tried++) {
            memcpy(bytes, file.bytes, file.size);
            /* Usually one of the last three sections, which are the largest. */
            size_t sections = word_at(bytes, 96), among = draw(&random, 8) ? 3 : sections;
            size_t chosen = sections - 1 - draw(&random, VS_MIN(among, sections));
            const char *entry = bytes + VS_HEADER_BYTES + VS_SUM_BYTES + chosen * VS_ENTRY_BYTES;
            scribble(bytes + word_at(entry, 32), word_at(entry, 40), &random);
            repair_checksums(bytes, file.size);
            write_file(bytes, file.size);
            accepted += map_and_use();
        }
        free(bytes);
        free(file.bytes);
    }
    print_message("%zu of %zu damaged files were mapped and used\n", accepted, tried);
    assert_true(accepted > tried / 3);
}

/* An argument picks tests by a pattern. */
int main(int argc, char **argv)
{
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    stride = getenv("VOISIN_TEST_EXHAUSTIVE") ? 1 : stride;
    descriptor = memfd_create("index", 0);
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_truncation_is_refused),
        cmocka_unit_test(every_bit_flip_is_refused_or_harmless),
        cmocka_unit_test(wild_values_in_any_section_are_harmless),
    };
    return cmocka_run_group_tests(tests, device_open, device_close);
}
