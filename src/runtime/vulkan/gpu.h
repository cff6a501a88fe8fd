/* The state of one open Vulkan device, and the functions that make up Vulkan's driver table.
 *
 * A function that returns a VkResult or nothing sets the error message only if host memory runs
 * out, so clean-up after a failure can use it. A timeline's lock is taken before the GPU's lock. No
 * thread waits for the device while it holds the GPU's lock. */
#ifndef VS_RUNTIME_VULKAN_GPU_H
#define VS_RUNTIME_VULKAN_GPU_H

#include "base/thread.h"
#include "runtime/chunks.h"
#include "runtime/vulkan/physical_device.h"

typedef struct vs_vulkan_gpu vs_vulkan_gpu;
typedef struct vs_piece vs_piece;

/* A block: one allocation from the driver, with one VkBuffer over all of it. The block of a
 * resizable buffer has `sparse` in place of that allocation: see resizable.c. */
typedef struct vs_memory_block {
    struct vs_memory_block *next; /* In the GPU's list of pooled blocks. */
    uint32_t flags; /* Buffer flags. Host-readable and host-writable are both set, or neither. */
    uint32_t type;
    VkDeviceMemory memory;
    VkBuffer buffer;
    VkDeviceAddress address;
    char *host;
    size_t allocated;
    size_t start, size;  /* The bytes available for pieces. The address at `start` is aligned. */
    vs_piece *free_list; /* Its free pieces, in no order. */
    vs_reservation sparse;
} vs_memory_block;

/* A piece: a suballocation of a block. It is free, in use, or retired. A retired piece has been
 * released, but queued work may still use it until its timeline reaches `until`. */
struct vs_piece {
    vs_memory_block *block;
    size_t offset, size;
    vs_piece *before, *after; /* Its neighbours in the block. */
    /* Links in the block's free list. `next` also links a timeline's retired pieces. */
    vs_piece *previous, *next;
    bool free, staging;
    uint64_t until;
    /* If not NULL, the piece was reused while still retired on this timeline. That timeline's work
     * up to `reused_until` may still use the piece, even if its new owner has released it. */
    struct vs_timeline *reused_on;
    uint64_t reused_until;
};

/* A command buffer, which can be recorded again once its timeline has reached `value`. */
typedef struct vs_command_buffer {
    struct vs_command_buffer *next;
    VkCommandBuffer commands;
    uint64_t value;
} vs_command_buffer;

/* The submissions of a timeline that the driver has not been given yet: see backlog.c. */
typedef struct vs_backlog {
    vs_mutex lock; /* No other lock is taken while this one is held. */
    vs_condition changed;
    struct vs_backlog_entry *first, *last;
    bool closing, failed;
    bool started; /* Guarded by the timeline's lock. The thread runs until the device closes. */
    vs_thread thread;
} vs_backlog;

/* A timeline: the state behind a stream, built on a timeline semaphore that each submission raises.
 * Timelines last until the device closes, so events and pieces can refer to one after its stream is
 * released. An idle timeline is reused for the next new stream. */
typedef struct vs_timeline {
    struct vs_timeline *next;
    vs_vulkan_gpu *gpu;
    VkSemaphore semaphore;
    /* The highest semaphore value that has been submitted to the timeline, that has been sent to
     * the driver, and that is known to be reached. While `sent` is below `submitted`, only the
     * backlog's thread sends. */
    _Atomic uint64_t submitted, sent, finished;
    /* The value signalled after the timeline's first shader, or 0. */
    _Atomic uint64_t first_shader;
    uint32_t queue; /* Index of the hardware queue that the latest submission was sent to. */
    vs_backlog backlog;

    vs_mutex lock; /* For recording and submitting. */
    uint64_t series_count;
    VkCommandPool pool;
    vs_command_buffer *oldest, *newest;
    int command_buffer_count;
    vs_piece *arguments; /* Holds the arguments of voisin_module_launch. */

    /* Guarded by the GPU's lock. */
    bool taken;
    vs_piece *retired, *last_retired; /* The oldest first. */
    size_t staged;                    /* Bytes of staging memory among the retired pieces. */
} vs_timeline;

/* A value of a timeline semaphore, to wait for or to signal. */
typedef struct vs_semaphore_value {
    VkSemaphore semaphore;
    uint64_t value;
} vs_semaphore_value;

/* Commands, with a wait before them and a signal after them. Any of the three may be absent. */
typedef struct vs_submission {
    VkCommandBuffer commands;
    vs_semaphore_value wait, signal;
    vs_timeline *after; /* The timeline whose semaphore `wait` names, if it is a stream's. */
    uint64_t series;    /* The number of the series that recorded the commands. */
    uint64_t value; /* The value that it signals on its own timeline. Set by vs_timeline_submit. */
} vs_submission;

typedef struct vs_hardware_queue {
    VkQueue handle;
    vs_mutex lock;
    /* The queue's latest submission. Guarded by the GPU's lock. */
    vs_timeline *timeline;
    uint64_t value;
} vs_hardware_queue;

struct vs_vulkan_gpu {
    voisin_device *device;
    vs_physical_device physical;
    VkDevice handle;
    VkPipelineLayout layout;
    vs_hardware_queue queues[VS_MAX_QUEUES];
    _Atomic bool lost;
    vs_vulkan_gpu *next_awaited; /* Links the GPUs that an exit waits for: see exit.c. */

    vs_mutex lock;
    vs_timeline *timelines, *default_timeline;
    struct vs_timestamp_query *timestamps;
    vs_memory_block *blocks; /* All pooled blocks. */
    size_t held[VK_MAX_MEMORY_HEAPS];
    uint32_t allocations;
    size_t granule;       /* The unit in which resizable buffers are bound. */
    uint32_t sparse_type; /* Their memory type. */
    bool misaligns;       /* The driver's allocations do not begin at aligned addresses. */
};

static inline vs_vulkan_gpu *vs_vulkan_gpu_of(const voisin_device *device)
{
    return device->native;
}

/* Turns an offset in a buffer into an offset in the buffer's block. */
static inline size_t vs_block_offset(const voisin_buffer *buffer, size_t offset)
{
    return ((const vs_piece *)buffer->native)->offset + offset;
}

static inline const vs_memory_block *vs_block_of(const voisin_buffer *buffer)
{
    return ((const vs_piece *)buffer->native)->block;
}

/* driver.c. Each function of the driver table starts with vs_vulkan_ready, which fails in a forked
 * child, during exit, and once the device is lost. */
VkResult vs_vulkan_ready(const vs_vulkan_gpu *gpu);
/* Marks the device as lost if `result` says so, and returns `result`. */
VkResult vs_vulkan_note_loss(vs_vulkan_gpu *gpu, VkResult result);
/* vs_vulkan_note_loss, and then turns `result` into a status and a message. */
voisin_status vs_vulkan_check(vs_vulkan_gpu *gpu, const char *doing, VkResult result);

/* allocator.c. Call these with the GPU's lock. VK_ERROR_FEATURE_NOT_PRESENT means that no memory
 * type supports the flags. */
VkResult vs_allocator_take(vs_vulkan_gpu *gpu, size_t size, uint32_t flags, vs_piece **out);
/* One allocation from the driver, counted against the device's limits. `chain` is any further
 * structs for its VkMemoryAllocateInfo. */
VkResult vs_allocation_create(vs_vulkan_gpu *gpu, uint32_t type, size_t size, const void *chain,
                              VkDeviceMemory *out);
void vs_allocation_free(vs_vulkan_gpu *gpu, uint32_t type, size_t size, VkDeviceMemory memory);
void vs_allocator_give_back(vs_vulkan_gpu *gpu, vs_piece *piece);
/* Frees empty blocks, but keeps up to `allowed` bytes of the device's, and as many of the host's.
 */
void vs_allocator_trim(vs_vulkan_gpu *gpu, size_t allowed);
size_t vs_allocator_free_bytes(const vs_vulkan_gpu *gpu, uint32_t heap);

/* memory.c. Allocates a piece for later work on `timeline`, or for any work if that is NULL. */
VkResult vs_piece_take(vs_vulkan_gpu *gpu, vs_timeline *timeline, size_t size, uint32_t flags,
                       vs_piece **out);
/* Releases a piece. It becomes free once the work now on `timeline` has ended, or at once if that
 * is NULL. */
void vs_piece_retire(vs_vulkan_gpu *gpu, vs_timeline *timeline, vs_piece *piece);
/* Allocates host-visible staging memory for one copy. First waits for the timeline if it has too
 * much staging memory in flight. */
VkResult vs_staging_take(vs_timeline *timeline, size_t size, vs_piece **out);
/* Frees the retired pieces whose work has ended. */
void vs_vulkan_collect(vs_vulkan_gpu *gpu);
/* Call this only when the device is idle. */
void vs_vulkan_memory_close(vs_vulkan_gpu *gpu);
voisin_status vs_vulkan_memory_stats(voisin_device *device, voisin_memory_stats *stats);
/* Refuses a buffer that is larger than `largest`. */
voisin_status vs_vulkan_check_size(const vs_vulkan_gpu *gpu, size_t size, size_t largest);
/* Turns the result of allocating `size` bytes into a status and a message. */
voisin_status vs_vulkan_check_allocation(vs_vulkan_gpu *gpu, size_t size, VkResult result);
voisin_status vs_vulkan_buffer_create(voisin_buffer *buffer, voisin_stream *stream);
void vs_vulkan_buffer_destroy(voisin_buffer *buffer, voisin_stream *stream);

/* resizable.c */
VkResult vs_vulkan_resizable_open(vs_vulkan_gpu *gpu);
voisin_status vs_vulkan_resizable_create(voisin_buffer *buffer, voisin_stream *stream);
voisin_status vs_vulkan_resize(voisin_buffer *buffer, voisin_stream *stream, size_t size);
/* Frees the sparse buffer and the memory of a resizable buffer's block. Call it with the GPU's
 * lock. */
void vs_sparse_free(vs_vulkan_gpu *gpu, vs_memory_block *block);

/* stream.c */
VkResult vs_timeline_semaphore_create(vs_vulkan_gpu *gpu, bool exportable, VkSemaphore *out);
VkResult vs_timeline_poll(vs_timeline *timeline, uint64_t value, bool *passed);
/* Whether the timeline has reached `value`. False if the driver fails to answer. */
bool vs_timeline_passed(vs_timeline *timeline, uint64_t value);
VkResult vs_timeline_wait(vs_timeline *timeline, uint64_t value);
VkResult vs_timeline_wait_within(vs_timeline *timeline, uint64_t value, uint64_t nanoseconds);
/* Sends a submission to the driver now. Only backlog.c calls this. */
VkResult vs_timeline_send(vs_timeline *timeline, const vs_submission *submission);
/* Takes the timeline's lock, waits for its work, and then changes a sparse buffer's bindings and
 * waits for that. */
VkResult vs_timeline_bind(vs_timeline *timeline, const VkSparseBufferMemoryBindInfo *binds);
/* Takes the timeline's lock, and submits a wait or a signal that has no commands. */
VkResult vs_timeline_submit_sync(vs_timeline *timeline, vs_submission submission);
/* Waits for the work now on all the device's streams. Gives up when one wait takes
 * `nanoseconds`. */
#define VS_FOREVER UINT64_MAX
void vs_vulkan_drain(vs_vulkan_gpu *gpu, uint64_t nanoseconds);
void vs_vulkan_streams_close(vs_vulkan_gpu *gpu);
voisin_status vs_vulkan_stream_create(voisin_stream *stream);
void vs_vulkan_stream_destroy(voisin_stream *stream);
voisin_status vs_vulkan_stream_check(voisin_stream *stream);
voisin_status vs_vulkan_stream_synchronize(voisin_stream *stream);

/* backlog.c. Call the first two with the timeline's lock. */
VkResult vs_timeline_submit(vs_timeline *timeline, vs_submission submission);
/* Runs the commands that were just submitted up to `most` more times, for as long as they leave
 * `*again` nonzero. Does not wait. */
VkResult vs_timeline_loop(vs_timeline *timeline, vs_submission pass, const volatile uint32_t *again,
                          uint64_t most);
/* Waits until the driver has been sent the timeline's work up to `value`. */
VkResult vs_backlog_wait(vs_timeline *timeline, uint64_t value, uint64_t nanoseconds);
/* Drops the commands of a series that have not been sent, and ends the series' loop. */
void vs_backlog_drop(vs_timeline *timeline, uint64_t series);
/* Lets the backlog's thread send what is left, and joins the thread. */
void vs_backlog_close(vs_timeline *timeline);

/* dispatch.c. Starts a step of a series, and returns the command buffer to record it in, or NULL
 * after a failure. */
VkCommandBuffer vs_dispatch_step(vs_dispatches *series);
/* Records `result` as the series' failure, if it is the first. Returns false once there is one. */
bool vs_dispatches_check(vs_dispatches *series, VkResult result);
voisin_status vs_vulkan_fill(voisin_stream *stream, voisin_range to, uint32_t word);
voisin_status vs_vulkan_launch(voisin_stream *stream, const vs_kernel *kernel,
                               const voisin_launch_params *params);

/* event.c */
void vs_vulkan_events_close(vs_vulkan_gpu *gpu);
voisin_status vs_vulkan_event_create(voisin_event *event);
void vs_vulkan_event_destroy(voisin_event *event);
voisin_status vs_vulkan_event_record(voisin_event *event, voisin_stream *stream);
voisin_status vs_vulkan_event_poll(voisin_event *event, bool *done);
voisin_status vs_vulkan_event_elapsed(voisin_event *start, voisin_event *end, double *milliseconds);
voisin_status vs_vulkan_stream_wait(voisin_stream *stream, voisin_event *event);

/* transfer.c */
voisin_status vs_vulkan_copy(voisin_stream *stream, const vs_copy *copy);

/* module.c */
voisin_status vs_vulkan_choose_image(const voisin_module_params *module, voisin_device_info *info);
voisin_status vs_vulkan_module_load(voisin_module *module, const voisin_module_params *params);
void vs_vulkan_module_unload(voisin_module *module);
VkResult vs_vulkan_pipeline(vs_vulkan_gpu *gpu, const vs_kernel *kernel, VkPipeline *out);

/* share.c */
extern const vs_sharing vs_vulkan_sharing;

#endif
