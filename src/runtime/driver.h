/* The structs behind the runtime's public handles, and the driver table: the functions that each
 * back end (CPU, CUDA or Vulkan) supplies.
 *
 * The other files in this folder check each public call's arguments, allocate its object, keep the
 * reference counts and the memory budget, and then call the table. So a back end sees only valid
 * arguments, and never a size of zero. It keeps its own state for an object in `native`.
 *
 * The table passes buffers and offsets, and orders every release on a stream. A back end therefore
 * needs neither device pointers nor a stream-ordered allocator. */
#ifndef VS_RUNTIME_DRIVER_H
#define VS_RUNTIME_DRIVER_H

#include <stdatomic.h>

#include <voisin/array.h>
#include <voisin/device.h>
#include <voisin/event.h>
#include <voisin/module.h>
#include <voisin/share.h>
#include <voisin/stream.h>

#define VS_BUFFER_HOST_VISIBLE (VOISIN_BUFFER_HOST_READABLE | VOISIN_BUFFER_HOST_WRITABLE)

#define VS_VENDOR_NVIDIA 0x10de

typedef struct vs_driver vs_driver;

/* Device memory that a higher layer keeps for later calls, such as search's scratch. This struct
 * must be at the start of a heap block, which the device frees when it closes. */
typedef struct vs_cache {
    /* Returns how many of its bytes are idle, and with `frees` frees them. */
    size_t (*visit)(struct vs_cache *cache, bool frees);
} vs_cache;

/* The GPUs that "auto" or "all" left out. */
typedef struct vs_passed_over {
    voisin_device_info *infos;
    int count;
} vs_passed_over;

struct voisin_device {
    const vs_driver *driver;
    voisin_device_info info;
    _Atomic int64_t references;
    size_t budget;
    voisin_interrupt interrupt;
    _Atomic size_t used, peak;
    _Atomic int64_t buffers;
    /* The size from which a buffer is worth making resizable. 0: the device cannot resize. */
    size_t resizable_from;
    _Atomic(vs_cache *) cache; /* Optional. It is trimmed when an allocation fails. */
    /* Flags added to every buffer that is neither host-visible nor asked to be pooled. */
    uint32_t local_flags;
    /* The search kernels of a GPU. Loading a module waits for other streams, so this one is loaded
     * when the device is opened. */
    voisin_module *search_module;
    /* The variant of the search kernels in use: an instruction set on the CPU, or a generation of
     * GPU. src/kernels defines the values. */
    int path;
    /* Whether search uses spatial trees: 1 wherever it can, -1 never, 0 where they are faster. */
    int trees;
    int coarse; /* Likewise for coarse screens. */
    /* Of a GPU: the CPU device from vs_device_host, which it owns, and the settings for that. */
    _Atomic(voisin_device *) host;
    int threads;
    _Atomic int thread_limit;
    /* A handle for several devices is the first of a list, in which each device owns the next. */
    voisin_device *next;
    vs_passed_over passed_over;
    void *native;
};

struct voisin_buffer {
    voisin_device *device;
    size_t size;
    uint32_t flags; /* Never VOISIN_BUFFER_POOLED: that is the lack of VOISIN_BUFFER_DEDICATED. */
    bool imported;
    bool resizable; /* It was made by the driver's `resizable_create`, or by vs_buffer_map. */
    size_t
        uncharged; /* Its leading bytes that are mapped from a file, and so outside the budget. */
    struct vs_temp_file *temp; /* Of a buffer from vs_buffer_on_disk, which is all `uncharged`. */
    /* Optional, and freed with the buffer. It is for the rows of a mapped FAISS file, between which
     * lie ids: row r is gaps[r] 8-byte words further on than its array's stride says. Only the
     * CPU's scans and its `move` can read such a buffer. */
    uint32_t *gaps;
    _Atomic(struct vs_hold *) hold; /* Once a graph has captured it: see capture.h. */
    void *address;                  /* As kernels see it. */
    void *host;                     /* As the host sees it, if the host can reach the memory. */
    void *native;
};

struct voisin_stream {
    voisin_device *device;
    /* Made by voisin_stream_wrap, so releasing it does not destroy the native stream. */
    bool borrowed;
    void *native;
};

struct voisin_event {
    voisin_device *device;
    bool timed;
    bool recorded;
    double milliseconds; /* On the CPU device, the time at which it was recorded. */
    void *native;
};

struct voisin_semaphore {
    voisin_device *device;
    _Atomic uint64_t signalled; /* The highest value that was queued through this handle. */
    void *native;
};

typedef struct vs_kernel {
    voisin_cpu_kernel *cpu;
    uint32_t threads[3];
    void *native;
} vs_kernel;

struct voisin_module {
    voisin_device *device;
    bool static_images; /* Its images and kernel names outlive it. */
    char image[32];
    void *native;
    size_t kernel_count;
    vs_kernel kernels[]; /* An optional kernel that is missing has neither `cpu` nor `native`. */
};

/* A copy of `rows` rows of `width` bytes. Each side is either a buffer and an offset, or only an
 * address. An address is host memory, or the caller's memory on the device if `locate` said so. */
typedef struct vs_copy {
    voisin_array to, from; /* Only `data`, `buffer`, `offset` and `stride` are used. */
    bool to_host, from_host;
    size_t width;
    int64_t rows;
} vs_copy;

/* The functions that share memory and semaphores between back ends. Those that a back end does not
 * support are NULL. An import sets the descriptor to -1 once the GPU's driver owns it. */
typedef struct vs_sharing {
    voisin_status (*buffer_export)(voisin_buffer *buffer, voisin_buffer_handle *handle);
    voisin_status (*buffer_import)(voisin_buffer *buffer, voisin_buffer_handle *handle);
    void (*imported_destroy)(voisin_buffer *buffer, voisin_stream *stream);

    voisin_status (*semaphore_create)(voisin_semaphore *semaphore);
    voisin_status (*semaphore_export)(voisin_semaphore *semaphore, int *fd);
    voisin_status (*semaphore_import)(voisin_semaphore *semaphore, int *fd);
    void (*semaphore_destroy)(voisin_semaphore *semaphore);
    voisin_status (*semaphore_queue)(voisin_semaphore *semaphore, voisin_stream *stream,
                                     uint64_t value, bool signal);
} vs_sharing;

struct vs_driver {
    const char *name;
    voisin_device_kind kind;
    const vs_sharing *sharing;

    /* Counts the devices, or fails with the reason why there are none. Creates no context. */
    voisin_status (*count)(int *count);
    /* Fills in what the hardware and its driver report. Creates no context. */
    voisin_status (*describe)(int ordinal, voisin_device_info *info);
    /* Sets `info->image` to the image of the module that the described GPU would load, or fails
     * with the reason why none fits. */
    voisin_status (*choose_image)(const voisin_module_params *module, voisin_device_info *info);
    /* `close` is called even if `open` fails. */
    voisin_status (*open)(voisin_device *device, const voisin_device_params *params);
    void (*close)(voisin_device *device);

    /* Sets `*reachable` to whether kernels can reach `size` bytes at a caller's pointer. If not,
     * the bytes are host memory, and must be copied. Fails for memory that is neither, and for
     * read-only memory that is to be `written`. */
    voisin_status (*locate)(voisin_device *device, const void *pointer, size_t size, bool written,
                            bool *reachable);

    /* Fills `held`, `allocations` and `available`. The caller applies the budget to `available`. */
    voisin_status (*memory_stats)(voisin_device *device, voisin_memory_stats *stats);
    voisin_status (*buffer_create)(voisin_buffer *buffer, voisin_stream *stream);
    void (*buffer_destroy)(voisin_buffer *buffer, voisin_stream *stream);
    /* Optional, and used only if `open` has set the device's `resizable_from`. The first is like
     * buffer_create, for a buffer that the second can resize as vs_buffer_resize describes.
     * `buffer->size` is still the old size. buffer_destroy frees such a buffer too. */
    voisin_status (*resizable_create)(voisin_buffer *buffer, voisin_stream *stream);
    voisin_status (*resize)(voisin_buffer *buffer, voisin_stream *stream, size_t size);
    voisin_status (*copy)(voisin_stream *stream, const vs_copy *copy);
    voisin_status (*fill)(voisin_stream *stream, voisin_range to, uint32_t word);

    /* For a borrowed stream `native` is already set, and this only checks it. */
    voisin_status (*stream_create)(voisin_stream *stream);
    void (*stream_destroy)(voisin_stream *stream);
    /* Refuses a stream that would record work for later replay, as in a CUDA graph capture. */
    voisin_status (*stream_check)(voisin_stream *stream);
    /* Optional. The second is for a stream that is capturing. It has `finished` called once, on any
     * thread, when the graph can run no more. That holds even if it fails. */
    voisin_status (*stream_capturing)(voisin_stream *stream, bool *capturing);
    voisin_status (*capture_notify)(voisin_stream *stream, void (*finished)(void *), void *context);
    voisin_status (*stream_synchronize)(voisin_stream *stream);
    voisin_status (*stream_wait)(voisin_stream *stream, voisin_event *event);

    voisin_status (*event_create)(voisin_event *event);
    void (*event_destroy)(voisin_event *event);
    voisin_status (*event_record)(voisin_event *event, voisin_stream *stream);
    /* Sets `*done` to whether the event has happened. If `done` is NULL, waits for the event. */
    voisin_status (*event_poll)(voisin_event *event, bool *done);
    voisin_status (*event_elapsed)(voisin_event *start, voisin_event *end, double *milliseconds);

    /* `module_unload` is called even if `module_load` fails. */
    voisin_status (*module_load)(voisin_module *module, const voisin_module_params *params);
    void (*module_unload)(voisin_module *module);
    voisin_status (*launch)(voisin_stream *stream, const vs_kernel *kernel,
                            const voisin_launch_params *params);
};

extern const vs_driver vs_cpu_driver;
extern const vs_driver vs_cuda_driver;
extern const vs_driver vs_vulkan_driver;

#endif
