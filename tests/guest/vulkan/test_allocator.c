/* Vulkan's allocator, and copies through its staging. */
#include <unistd.h>

#include "guest/vulkan/kit.h"
#include "runtime/array.h"
#include "runtime/vulkan/gpu.h"

#define HOST_FLAGS (VOISIN_BUFFER_HOST_READABLE | VOISIN_BUFFER_HOST_WRITABLE)

static voisin_status create(voisin_device *device, size_t size, uint32_t flags, voisin_buffer **out)
{
    return voisin_buffer_create(device, &(voisin_buffer_params){.size = size, .flags = flags}, out);
}

static void every_vulkan_flag_is_honoured_or_refused(void)
{
    spy_start();
    for (uint32_t flags = 0; flags < 2 * VOISIN_BUFFER_POOLED; flags++) {
        voisin_device *device = open_target((voisin_device_params){0});
        voisin_buffer *first, *second;
        voisin_buffer_handle handle;
        bool dedicated = flags & VOISIN_BUFFER_DEDICATED;
        voisin_status status = create(device, 1000, flags, &first);
        if (dedicated && flags & VOISIN_BUFFER_POOLED) {
            assert_fails(VOISIN_ERROR_INVALID, "both pooled and dedicated", status);
        } else if (status != VOISIN_OK) {
            assert_true(flags & VOISIN_BUFFER_EXPORTABLE);
            assert_fails(VOISIN_ERROR_UNSUPPORTED, "export", status);
        } else {
            second = buffer_of(device, 1000, flags);
            assert_int_equal(spy_look().dedicated, dedicated);
            assert_int_equal(stats_of(device).allocations, dedicated ? 2 : 1);
            assert_int_equal(voisin_buffer_flags(second),
                             flags | (dedicated ? 0 : VOISIN_BUFFER_POOLED));
            assert_int_equal((uintptr_t)voisin_buffer_address(second) % 256, 0);
            assert_int_equal(voisin_buffer_host_pointer(second) != NULL, (flags & HOST_FLAGS) != 0);
            assert_int_equal(voisin_buffer_export(second, &handle),
                             flags & VOISIN_BUFFER_EXPORTABLE ? VOISIN_OK : VOISIN_ERROR_INVALID);
            assert_int_equal(close(handle.fd) == 0, (flags & VOISIN_BUFFER_EXPORTABLE) != 0);
            voisin_buffer_release(second, NULL);
            assert_int_equal(stats_of(device).allocations, 1);
        }
        voisin_buffer_release(first, NULL);
        voisin_device_release(device);
    }
    assert_int_equal(spy_look().handles, 0);
}

static size_t pooled_on_host(voisin_device *device)
{
    size_t bytes = 0;
    for (const vs_memory_block *block = vs_vulkan_gpu_of(device)->blocks; block;
         block = block->next)
        bytes += block->flags & VS_BUFFER_HOST_VISIBLE ? block->allocated : 0;
    return bytes;
}

/* The model is one word for each live buffer, with which it was filled. */
static void random_buffers_never_overlap_and_their_memory_returns(void)
{
    voisin_device *device = open_target((voisin_device_params){0});
    voisin_stream *streams[] = {stream_of(device), stream_of(device)};
    struct {
        voisin_buffer *buffer;
        uint32_t word;
    } live[64] = {0};
    uint32_t *words = allocate(4 * MIB, 1);
    size_t used = 0;
    for (uint32_t step = 1; step <= 600 + COUNT(live); step++) {
        size_t at = step <= 600 ? random_below(COUNT(live)) : step - 601;
        voisin_stream *stream = streams[at % 2];
        size_t size = voisin_buffer_size(live[at].buffer);
        if (size) {
            assert_ok(voisin_buffer_read(stream, words, all_of(live[at].buffer)));
            for (size_t i = 0; i < size / 4; i += 64)
                assert_int_equal(words[i], live[at].word);
            /* This may still be running when another buffer is given the memory. */
            assert_ok(voisin_buffer_fill(stream, all_of(live[at].buffer), 0));
            voisin_buffer_release(live[at].buffer, stream);
            live[at].buffer = NULL;
            used -= size;
        }
        if (step > 600)
            continue;
        voisin_buffer_params params = {.size =
                                           4 + 4 * random_below((uint64_t)1 << random_below(21)),
                                       .flags = random_below(4) ? 0 : (uint32_t)random_below(8),
                                       .stream = random_below(2) ? stream : NULL};
        assert_ok(voisin_buffer_create(device, &params, &live[at].buffer));
        assert_ok(voisin_buffer_fill(stream, all_of(live[at].buffer), live[at].word = step));
        used += params.size;
        assert_int_equal(stats_of(device).used, used);
    }
    for (int i = 0; i < 2; i++) {
        assert_ok(voisin_stream_synchronize(streams[i]));
        voisin_stream_release(streams[i]);
    }
    voisin_memory_stats end = stats_of(device);
    assert_true(end.used == 0 && end.buffers == 0 && end.peak > MIB);
    /* The host and the device each have an allowance for empty blocks. */
    assert_in_range(pooled_on_host(device), 0, 65 * MIB);
    assert_in_range(end.held - pooled_on_host(device), 0, 65 * MIB);
    voisin_device_release(device);
}

static void a_pool_makes_few_allocations_and_keeps_little(void)
{
    static voisin_buffer *buffers[10000];
    voisin_device *device = open_target((voisin_device_params){0});
    assert_int_equal(stats_of(device).held, 0);
    for (size_t i = 0; i < COUNT(buffers); i++)
        buffers[i] = buffer_of(device, 25600, 0);
    voisin_memory_stats full = stats_of(device);
    assert_int_equal(full.buffers, COUNT(buffers));
    assert_in_range(full.allocations, 1, 10);
    assert_in_range(full.held, full.used, full.used + 64 * MIB);
    /* Every other one first, so that the rest must join both their neighbours. */
    for (size_t i = 0; i < 2 * COUNT(buffers); i += 2)
        voisin_buffer_release(buffers[i % COUNT(buffers) + i / COUNT(buffers)], NULL);
    assert_in_range(stats_of(device).held, 0, 65 * MIB);
    assert_int_equal(stats_of(device).peak, full.used);
    voisin_device_release(device);
}

static void idle_blocks_on_the_host_and_the_device_are_both_kept(void)
{
    voisin_device *device = open_target((voisin_device_params){0});
    voisin_buffer *large = buffer_of(device, 64 * MIB, VOISIN_BUFFER_POOLED);
    voisin_buffer *small = buffer_of(device, 4, HOST_FLAGS | VOISIN_BUFFER_POOLED);
    voisin_buffer_release(large, NULL);
    voisin_buffer_release(small, NULL);
    assert_int_equal(stats_of(device).allocations, 2);
    voisin_device_release(device);
}

static void the_limit_on_allocations_binds_dedicated_buffers_alone(void)
{
    unsetenv("VOISIN_VULKAN_LIMITS"); /* It would override the disguise. */
    spy_start();
    spy_disguise.allocations = 4;
    voisin_device *device = open_target((voisin_device_params){0});
    voisin_buffer *buffers[8], *refused;
    for (int i = 0; i < 8; i++)
        buffers[i] = buffer_of(device, 64, i >= 1 && i <= 3 ? VOISIN_BUFFER_DEDICATED : 0);
    assert_fails(VOISIN_ERROR_MEMORY, "its limit is 4",
                 create(device, 64, VOISIN_BUFFER_DEDICATED, &refused));
    voisin_buffer_release(buffers[1], NULL);
    buffers[1] = buffer_of(device, 64, VOISIN_BUFFER_DEDICATED);
    for (int i = 0; i < 8; i++)
        voisin_buffer_release(buffers[i], NULL);
    voisin_device_release(device);
}

static void idle_and_retired_memory_give_way_on_a_full_heap(void)
{
    spy_start();
    spy_disguise.heap_bytes = 64 * MIB;
    voisin_device *device = open_target((voisin_device_params){0});
    voisin_stream *stream = stream_of(device);
    voisin_buffer *buffer = buffer_of(device, 20 * MIB, 0), *refused;
    assert_in_range(stats_of(device).available, 43 * MIB, 44 * MIB);
    assert_fails(VOISIN_ERROR_MEMORY, "out of memory", create(device, 50 * MIB, 0, &refused));
    voisin_buffer_release(buffer, NULL);
    assert_in_range(stats_of(device).available, 63 * MIB, 64 * MIB);

    for (size_t size = 50 * MIB; size <= 60 * MIB; size += 5 * MIB) {
        assert_ok(voisin_buffer_create(
            device, &(voisin_buffer_params){.size = size, .stream = stream}, &buffer));
        assert_ok(voisin_buffer_fill(stream, all_of(buffer), 1));
        voisin_buffer_release(buffer, stream);
    }
    voisin_stream_release(stream);
    voisin_device_release(device);
}

static void a_budget_bounds_what_the_pool_holds_too(void)
{
    voisin_device *device = open_target((voisin_device_params){.memory_budget = MIB});
    voisin_buffer *small = buffer_of(device, 1024, 0), *refused;
    assert_int_equal(stats_of(device).available, MIB - 1024);
    assert_in_range(stats_of(device).held, 1024, MIB / 2);
    assert_fails(VOISIN_ERROR_MEMORY, "budget", create(device, MIB, 0, &refused));
    voisin_buffer_release(small, NULL);
    voisin_device_release(device);
}

static void large_copies_pass_through_bounded_staging(void)
{
    const size_t size = 80 * MIB + 3;
    voisin_device *device = open_target((voisin_device_params){0});
    voisin_stream *stream = stream_of(device);
    voisin_buffer *buffer = buffer_of(device, size + 1, 0);
    uint8_t *sent = allocate(size, 1), *back = allocate(size, 1);
    for (size_t i = 0; i < size; i += 61)
        sent[i] = (uint8_t)(i % 251);
    assert_ok(voisin_buffer_write(stream, (voisin_range){buffer, 1, size}, sent));
    assert_ok(voisin_buffer_read(stream, back, (voisin_range){buffer, 1, size}));
    assert_ok(voisin_stream_synchronize(stream));
    assert_true(memcmp(sent, back, size) == 0);
    assert_in_range(stats_of(device).held - size, 0, 34 * MIB);
    voisin_buffer_release(buffer, NULL);
    voisin_stream_release(stream);
    voisin_device_release(device);
}

/* Copies from the host, within the device, and back, with a different stride in each place. */
static void copy_round_trip(voisin_stream *stream, size_t width, int64_t rows)
{
    size_t size = (width + 7) * (size_t)rows;
    uint8_t *sent = allocate(size, 1), *back = allocate(size, 1), *expected = allocate(size, 1);
    for (size_t i = 0; i < size; i++)
        sent[i] = (uint8_t)(1 + i % 251);
    for (size_t row = 0; row < (size_t)rows; row++)
        memcpy(expected + row * (width + 7), sent + row * (width + 1), width);
    voisin_buffer *buffer = buffer_of(stream->device, 2 * size, 0);
    voisin_array stops[] = {{.data = sent, .stride = width + 1},
                            {.buffer = buffer, .offset = 1, .stride = width + 2},
                            {.buffer = buffer, .offset = size, .stride = width + 3},
                            {.data = back, .stride = width + 7}};
    for (int i = 0; i < 3; i++) {
        vs_copy copy = {stops[i + 1], stops[i], i == 2, i == 0, width, rows};
        assert_ok(stream->device->driver->copy(stream, &copy));
    }
    assert_ok(voisin_stream_synchronize(stream));
    assert_true(memcmp(back, expected, size) == 0);
    voisin_buffer_release(buffer, NULL);
}

static void strided_rows_are_copied_across_chunks(void)
{
    voisin_device *device = open_target((voisin_device_params){0});
    voisin_stream *stream = stream_of(device);
    copy_round_trip(stream, 5, 300);
    copy_round_trip(stream, 9001, 500);
    copy_round_trip(stream, 3 * MIB + 1, 2);
    voisin_stream_release(stream);
    voisin_device_release(device);
}

const guest_test allocator_tests[] = {
    TEST(every_vulkan_flag_is_honoured_or_refused, ON_VULKAN),
    TEST(random_buffers_never_overlap_and_their_memory_returns, ON_VULKAN),
    TEST(a_pool_makes_few_allocations_and_keeps_little, ON_VULKAN),
    TEST(idle_blocks_on_the_host_and_the_device_are_both_kept, ON_VULKAN),
    TEST(the_limit_on_allocations_binds_dedicated_buffers_alone, ON_VULKAN),
    TEST(idle_and_retired_memory_give_way_on_a_full_heap, ON_VULKAN),
    TEST(a_budget_bounds_what_the_pool_holds_too, ON_VULKAN),
    TEST(large_copies_pass_through_bounded_staging, ON_VULKAN),
    TEST(strided_rows_are_copied_across_chunks, ON_VULKAN),
    {0},
};
