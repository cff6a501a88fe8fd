/* The Vulkan runtime's interface for the search kernels: a device's limits, and a way to record
 * many dispatches at once. Nothing here needs Vulkan's own headers. */
#ifndef VS_RUNTIME_VULKAN_DISPATCH_H
#define VS_RUNTIME_VULKAN_DISPATCH_H

#include "base/poll.h"
#include "runtime/driver.h"

/* Optional features. Every one that a device has is enabled. */
enum {
    VS_VULKAN_FLOAT16 = 1 << 0, /* In arithmetic. packHalf2x16 and its inverse need no feature. */
    VS_VULKAN_FLOAT64 = 1 << 1,
    VS_VULKAN_INT8 = 1 << 2,
    VS_VULKAN_INT16 = 1 << 3,
    VS_VULKAN_INT64 = 1 << 4,
    VS_VULKAN_STORAGE8 = 1 << 5, /* Loads and stores of that width in buffers. */
    VS_VULKAN_STORAGE16 = 1 << 6,
    VS_VULKAN_ATOMIC64 = 1 << 7, /* In buffers. */
    VS_VULKAN_MEMORY_MODEL = 1 << 8,
    VS_VULKAN_VOTE = 1 << 9, /* Subgroup operations. The basic ones are always there. */
    VS_VULKAN_ARITHMETIC = 1 << 10,
    VS_VULKAN_BALLOT = 1 << 11,
    VS_VULKAN_SHUFFLE = 1 << 12,
    VS_VULKAN_NVIDIA_MATRICES = 1 << 13,
    VS_VULKAN_DOT_PRODUCTS = 1 << 14, /* Of four bytes that are packed in a word. */
    VS_VULKAN_MATRICES = 1 << 15,     /* VK_KHR_cooperative_matrix, with full subgroups. */
};

/* How much work a device may be given at once, so that no submission runs long enough for the
 * system to reset the GPU. One unit of work is about 64 instructions of one thread. */
typedef struct vs_budget {
    int64_t work;       /* In one submission. */
    int64_t pass_work;  /* In one pass of a loop: at most `work`, and a few tenths of a second. */
    int64_t iterations; /* Of all the loops in one shader invocation together. */
    int64_t saturating_threads; /* Threads needed to fill the device. Fewer take as long as this
                                   many would. */
} vs_budget;

vs_budget vs_budget_of(const voisin_device *device);

/* A device's limits. The brackets give the minimum that Vulkan guarantees. With the environment
 * variable VOISIN_VULKAN_LIMITS=minimum, every device has those limits, no optional feature and one
 * queue. */
typedef struct vs_vulkan_limits {
    uint32_t features;
    uint32_t shared_bytes;  /* In a workgroup [16,384]. */
    uint32_t invocations;   /* In a workgroup [128]. */
    uint32_t threads[3];    /* Along each axis of a workgroup [128, 128, 64]. */
    uint32_t groups[3];     /* Along each axis of a dispatch [65,535]. */
    uint32_t subgroup_size; /* The default size. A shader must read gl_SubgroupSize. */
    /* The M, N and K of a product of int8 matrices that suits the search shaders, or zeros. Shaders
     * get these, and then the subgroup size, as specialization constants 1000 to 1003. */
    uint32_t int8_shape[3];
    bool fast_dot_products; /* They are one instruction. */
    uint32_t allocations;   /* [4,096] */
    size_t buffer_bytes;    /* [1 GiB] */
} vs_vulkan_limits;

const vs_vulkan_limits *vs_vulkan_limits_of(const voisin_device *device);

/* A series: the steps recorded for one stream between vs_dispatches_begin and vs_dispatches_end. A
 * step is a dispatch, a fill or a copy. Each step sees the writes of all earlier steps and of all
 * earlier work on the stream.
 *
 * The stream stays locked during the series, so make no other call on it. After a step fails, later
 * steps do nothing, and vs_dispatches_end returns the failure. */
typedef struct vs_dispatches {
    voisin_stream *stream;
    voisin_status status; /* Of the first failure. */
    int result;           /* That failure's VkResult, if it came from the driver. */
    struct vs_command_buffer
        *recording;  /* The command buffer being recorded; NULL until a step needs one. */
    uint64_t number; /* Identifies the series among those of its stream, from 1. */
    bool locked, looping;
} vs_dispatches;

vs_dispatches vs_dispatches_begin(voisin_stream *stream);

/* Runs one of the device's search kernels, with `size` bytes of push constants: a multiple of 4,
 * and at most 128. With zero workgroups it does nothing. With more than the device's limit it
 * fails. */
void vs_dispatch(vs_dispatches *series, size_t kernel, int64_t groups_x, int64_t groups_y,
                 const void *constants, size_t size);

/* vs_dispatch with three uint32 workgroup counts that the device reads from `groups`. The offset of
 * `groups` must be a multiple of 4, and the counts must be within the device's limit. */
void vs_dispatch_indirect(vs_dispatches *series, size_t kernel, voisin_range groups,
                          const void *constants, size_t size);

/* Like voisin_buffer_fill and voisin_buffer_copy, but the ranges are not checked. */
void vs_dispatch_fill(vs_dispatches *series, voisin_range to, uint32_t word);
void vs_dispatch_copy(vs_dispatches *series, voisin_range to, voisin_range from);

/* Submits the steps recorded so far, without waiting. Later steps go in a new submission. Long work
 * needs this, because a desktop resets a GPU that spends about two seconds on one submission. */
void vs_dispatches_flush(vs_dispatches *series);

/* The steps between these two calls are one pass of a loop, and must not include a flush. Each pass
 * is a submission of its own. Passes repeat while the uint32 at `again` is nonzero after one, up to
 * `most_passes`. Neither call waits: a background thread runs the loop, and the stream's later work
 * is held back until the loop ends. */
void vs_loop_begin(vs_dispatches *series);
void vs_loop_end(vs_dispatches *series, voisin_range again, int64_t most_passes);

/* Flushes, and then waits for the stream while polling. With `all` it waits for all work. Otherwise
 * it leaves out the submission just flushed, so that the device stays busy. The stream is unlocked
 * meanwhile. If the poller cancels, the series fails, and its submissions that the driver has not
 * yet been given are dropped. */
void vs_dispatches_await(vs_dispatches *series, vs_poller *poller, bool all);

/* Flushes, and unlocks the stream. In an error message, `doing` follows "could not". */
voisin_status vs_dispatches_end(vs_dispatches *series, const char *doing);

/* A device address as a shader takes it, low word first: a uvec2, or a buffer reference. */
static inline uint64_t vs_vulkan_address(const void *address)
{
    return (uint64_t)(uintptr_t)address;
}

#endif
