/* Devices: the CPU, one GPU, or several behind one handle. Every call here may be made from any
 * thread. */
#ifndef VOISIN_DEVICE_H
#define VOISIN_DEVICE_H

#include <voisin/status.h>

#define VOISIN_MAX_MEMBERS 64 /* Devices behind one handle. */

typedef enum voisin_device_kind {
    VOISIN_DEVICE_CPU = 0,
    VOISIN_DEVICE_CUDA = 1,
    VOISIN_DEVICE_VULKAN = 2,
} voisin_device_kind;

/* Lets a program cancel a call that is waiting for another thread's call on the same index. `check`
 * runs on the waiting thread about ten times a second, and must not call into that index. Returning
 * true fails the waiting call with VOISIN_ERROR_CANCELLED.
 *
 * It also runs while an index measures or rebuilds itself after an add that is complete. There,
 * true only skips that work: the call succeeds, and searches keep their recall but may be slower.
 */
typedef struct voisin_interrupt {
    bool (*check)(void *user);
    void *user;
} voisin_interrupt;

typedef struct voisin_device_params {
    /* The most bytes that this device's buffers may hold at once, indexes and search scratch
     * included. 0: no limit but the device's. */
    size_t memory_budget;
    /* CPU threads that work on one call, the caller's included; at most 1,024. 0: one for each core
     * that the process may run on, but no more than OMP_NUM_THREADS or its cgroup's CPU quota. */
    int threads;
    /* A CUcontext on the named GPU to work in. It must outlive the device. NULL: the GPU's primary
     * context, which is the one PyTorch and the CUDA runtime use. */
    void *native_context;
    voisin_interrupt interrupt; /* Optional. */
    uint64_t reserved[6];
} voisin_device_params;

typedef struct voisin_device_info {
    char name[32];     /* What voisin_device_open takes: "cpu", "cuda:0", "vulkan:0". */
    char model[128];   /* "NVIDIA H100 80GB HBM3". */
    char image[32];    /* The GPU kernel image that search runs: "sm_90a", "compute_75", "spirv". */
    char problem[320]; /* Why the device is unusable and what to do. Empty when it is usable. */
    voisin_device_kind kind;
    int ordinal;
    int capability; /* CUDA: 10 * major + minor. */
    int units;      /* CPU threads, or GPU multiprocessors; 0 where Vulkan does not tell. */
    size_t memory;  /* Bytes in all. */
    /* A GPU's. A card that CUDA and Vulkan both reach has the same one in each. */
    uint8_t uuid[16];
    uint32_t vendor; /* A GPU's PCI vendor id. */
    int api_version; /* The newest CUDA or Vulkan that the driver has: 1000 * major + 10 * minor. */
    char driver[96]; /* A Vulkan driver's name and release: "NVIDIA 580.65.06". */
    bool software;   /* A Vulkan device that runs on the CPU. */
    bool integrated; /* A Vulkan GPU that shares the host's memory. */
    /* "auto" and "all" may take it. Of a card that is listed twice, only one entry has this. Only
     * voisin_device_list sets it. */
    bool automatic;
    uint64_t reserved[16];
} voisin_device_info;

/* In bytes, but for the counts. */
typedef struct voisin_memory_stats {
    size_t used; /* In live buffers: what counts against the budget. */
    size_t peak; /* The most that `used` has been. */
    size_t held; /* Taken from the driver: buffers, the pool's idle memory and staging. */
    /* What new buffers could take now, within the budget. Other processes move it too. On the CPU,
     * and with a Vulkan driver that does not tell, it counts only this device's own use. */
    size_t available;
    int64_t buffers;     /* Live ones that are not empty. */
    int64_t allocations; /* Vulkan's, of which a driver may allow only 4,096. 0 elsewhere. */
    size_t scratch;      /* The part of `used` that is kept for later searches, and idle now. */
    uint64_t reserved[7];
} voisin_memory_stats;

/* Opens "cpu", "cuda:N", "vulkan:N" ("cuda" is "cuda:0") or "auto": the strongest usable CUDA GPU,
 * else the strongest Vulkan one, else the CPU. It takes an integrated GPU only beside a small CPU,
 * and never a software device, or a card that CUDA_VISIBLE_DEVICES hides. NULL means "auto", and
 * the environment's VOISIN_DEVICE replaces it. `params` may be NULL.
 *
 * A list, such as "cuda:0,cuda:1,cpu", opens each with these parameters and gives one handle for
 * them. "all" does so for every GPU that "auto" might take, and fails if none opens. Indexes and
 * searches use all the members: see voisin_split. To buffers, streams, events, modules and
 * voisin_device_describe, the handle is its first member.
 *
 * Opening "cpu" starts no GPU driver. Opening a GPU may wait for other work on it. A GPU device and
 * its children do not survive fork(): in the child their calls fail with a message that says so. */
VOISIN_API voisin_status voisin_device_open(const char *name, const voisin_device_params *params,
                                            voisin_device **out);

/* Drops the caller's reference. The device closes when its last child is released too; closing a
 * GPU may wait for other work on it. */
VOISIN_API void voisin_device_release(voisin_device *device);

/* Valid while the device is open. */
VOISIN_API const voisin_device_info *voisin_device_describe(const voisin_device *device);

/* Member `i` of the handle, from 0, or NULL past the last. One device is its own only member. */
VOISIN_API const voisin_device_info *voisin_device_member(const voisin_device *device, int i);

/* Likewise the GPUs that "all" left out, or that "auto" could not or would not use. `problem` says
 * why. An entry with an ordinal of -1 stands for all of CUDA's. */
VOISIN_API const voisin_device_info *voisin_device_passed_over(const voisin_device *device, int i);

/* From now on, at most `threads` of a CPU device's threads work on one call; 0 is as many as when
 * it was opened. A device opened with `threads` 0 can go up to every core. Results do not change. A
 * GPU applies it, as it does `threads`, to the work on what its indexes keep on the host. */
VOISIN_API voisin_status voisin_device_limit_threads(voisin_device *device, int threads);

/* The CPU threads that work on one call now; 0 for a handle with no CPU. */
VOISIN_API int voisin_device_threads(const voisin_device *device);

/* Bytes that the device's live buffers hold: what counts against the budget. Here and below,
 * several members' figures are summed. */
VOISIN_API size_t voisin_device_memory_used(const voisin_device *device);

/* Waits for no stream. */
VOISIN_API voisin_status voisin_device_memory_stats(voisin_device *device,
                                                    voisin_memory_stats *out);

/* Frees the scratch that the device keeps for its indexes' next searches, except any that is in
 * use, and returns its bytes. An allocation that would fail does this too. Waits for no stream. */
VOISIN_API size_t voisin_device_trim(voisin_device *device);

/* Describes up to `capacity` devices, the CPU first, and sets `*count` to how many there are.
 * Unusable GPUs are listed with their problem; a back end with no driver or no GPU is one entry
 * whose ordinal is -1. Starts the GPU drivers, but creates no context. */
VOISIN_API voisin_status voisin_device_list(voisin_device_info *infos, size_t capacity,
                                            size_t *count);

#endif
