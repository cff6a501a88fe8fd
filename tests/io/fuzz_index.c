/* A libFuzzer target for the readers of index files, Voisin's and FAISS's. It mends the checksums
 * of each input, loads it as a stream and as a file, verifies it and maps it. It searches and saves
 * whatever loads, and also changes whatever maps. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "io/damage.h"

#define QUERIES 2
#define K 3

typedef struct stream {
    char *bytes;
    size_t size, at;
    bool version_1;
    int reads;
    size_t piece; /* Where the latest checksummed piece starts. */
    uint64_t sum;
} stream;

static voisin_device *device;
static int descriptor;
static char path[64];

/* Reads the input. In version 1, which has no table, it corrects each checksum on the way. The
 * header is read in two parts. After it, checksums and pieces alternate. */
static int64_t read_mended(void *user, void *to, size_t size)
{
    stream *from = user;
    size = VS_MIN(size, from->size - from->at);
    if (from->version_1 && from->reads >= 2 && from->reads % 2 == 0 && size == sizeof from->sum) {
        from->sum = vs_checksum(from->bytes + from->piece, from->at - from->piece, from->sum);
        vs_store_unsigned(from->bytes + from->at, from->sum, size);
        from->piece = from->at + size;
    }
    from->reads++;
    memcpy(to, from->bytes + from->at, size);
    from->at += size;
    return (int64_t)size;
}

static bool write_out(void *user, const void *bytes, size_t size)
{
    (void)user;
    return write(descriptor, bytes, size) == (ssize_t)size;
}

static void empty_the_file(void)
{
    require(ftruncate(descriptor, 0) == 0 && lseek(descriptor, 0, SEEK_SET) == 0);
}

static voisin_status load_the_file(voisin_index **out)
{
    return voisin_index_load(device, &(voisin_load_params){.path = path}, out);
}

static void search(voisin_index *index, int64_t ids[QUERIES * K])
{
    static float values[QUERIES * VOISIN_MAX_DIM] = {1, -2, 0.5f, 3};
    voisin_index_info info;
    require(voisin_index_describe(index, &info) == VOISIN_OK);
    memset(ids, 0, sizeof *ids * QUERIES * K);
    if (!info.trained)
        return;
    voisin_search_params params = {
        .queries = as_rows_of(&info, voisin_array_f32(values, QUERIES, info.dim)),
        .k = K,
        .out_ids = voisin_array_i64(ids, QUERIES, K),
    };
    require(voisin_index_search(index, &params) == VOISIN_OK);

    /* Every row is in some list. */
    bool automatic = strcmp(info.spec, "Auto") == 0;
    params.nprobe = automatic ? 0 : info.lists;
    params.ef = automatic ? 0 : info.count;
    int64_t all[QUERIES * K];
    params.out_ids.data = all;
    require(voisin_index_search(index, &params) == VOISIN_OK);
    for (int i = 0; i < QUERIES * K; i++)
        require((all[i] != -1) == (i % K < info.count));
}

/* A graph is walked from other entries, or along other edges, once it has been through a file. */
static void exercise(voisin_index *index)
{
    voisin_index_info info;
    require(voisin_index_describe(index, &info) == VOISIN_OK);
    int64_t expected[QUERIES * K], found[QUERIES * K];
    search(index, expected);
    for (voisin_format format = VOISIN_FORMAT_VOISIN; format <= VOISIN_FORMAT_FAISS; format++) {
        empty_the_file();
        voisin_save_params params = {.writer = {write_out, NULL}, .format = format};
        voisin_status status = voisin_index_save(index, &params);
        if (status == VOISIN_ERROR_UNSUPPORTED && format == VOISIN_FORMAT_FAISS)
            continue;
        voisin_index *again = NULL;
        require(status == VOISIN_OK && load_the_file(&again) == VOISIN_OK);
        search(again, found);
        require(info.degree || memcmp(found, expected, sizeof found) == 0);
        voisin_index_release(again);
    }
}

/* A mapped load checks fewer of the rows, but also checks what is derived from them. So it may
 * accept a file that an ordinary load refuses, or the reverse. */
static void map_and_use(const char *bytes, size_t size)
{
    empty_the_file();
    require(write_out(NULL, bytes, size));
    voisin_index *index;
    voisin_status status =
        voisin_index_load(device, &(voisin_load_params){.path = path, .map = true}, &index);
    if (status == VOISIN_OK)
        use_every_way(index, device);
    else
        require((status == VOISIN_ERROR_FORMAT || status == VOISIN_ERROR_UNSUPPORTED) &&
                is_printable(voisin_last_error()));
    voisin_index_release(index);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!device) {
        /* Memory use must follow the bytes that are really there, so no input may reach the
         * budget. */
        voisin_device_params params = {.threads = 1, .memory_budget = 64 << 20};
        descriptor = memfd_create("index", 0);
        snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
        require(descriptor >= 0 && voisin_device_open("cpu", &params, &device) == VOISIN_OK);
    }
    stream input = {.bytes = malloc(size + 1), .size = size};
    require(input.bytes != NULL);
    memcpy(input.bytes, data, size);
    if (size >= 16 && data[0] == 0x89) {
        input.version_1 = word_at(input.bytes, 8) == 1;
        if (!input.version_1)
            repair_checksums(input.bytes, size);
    }

    voisin_index *streamed, *whole;
    voisin_status status = voisin_index_load(
        device, &(voisin_load_params){.reader = {read_mended, &input}}, &streamed);
    if (status != VOISIN_OK)
        require((status == VOISIN_ERROR_FORMAT || status == VOISIN_ERROR_UNSUPPORTED) &&
                is_printable(voisin_last_error()) &&
                !strstr(voisin_last_error(), "match their checksum"));
    empty_the_file();
    require(write_out(NULL, input.bytes, input.at));
    require((load_the_file(&whole) == VOISIN_OK) == (status == VOISIN_OK));
    require((voisin_index_verify(&(voisin_verify_params){.path = path}) == VOISIN_OK) ==
            (status == VOISIN_OK));
    if (status == VOISIN_OK)
        exercise(size % 2 ? streamed : whole);
    voisin_index_release(streamed);
    voisin_index_release(whole);
    map_and_use(input.bytes, status == VOISIN_OK ? input.at : size);
    require(voisin_device_memory_used(device) == 0);
    free(input.bytes);
    return 0;
}
