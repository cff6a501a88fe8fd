/* What voisin_knn and voisin_farthest share: checking a batch of clouds, dividing it into parts
 * that suit each device, and staging a part's arrays for the kernels. */
#ifndef VS_INDEX_CLOUDS_H
#define VS_INDEX_CLOUDS_H

#include "arrays/transfer.h"
#include "base/progress.h"
#include "kernels/clouds.h"

typedef struct vs_cloud_batch {
    vs_operand points;
    int64_t count;      /* Of clouds. It is 0 only if there are no points. */
    vs_operand offsets; /* Absent: the clouds are of one size. */
    const char *name;   /* What messages call the offsets. */
    /* While a job runs: the offsets, checked, in host memory. NULL if they are absent, or if only
     * the kernels are to read them. Such a batch cannot be divided. */
    int64_t *bounds;
} vs_cloud_batch;

/* Checks how the batch's `points`, which are set already, are divided. */
voisin_status vs_clouds_check(voisin_device *device, int64_t clouds, const voisin_array *offsets,
                              const char *name, vs_cloud_batch *batch);

/* The first row of a cloud. For the cloud after the last, the number of rows. */
int64_t vs_clouds_row(const vs_cloud_batch *batch, int64_t cloud);

/* Some consecutive clouds, and where to work on them. */
typedef struct vs_cloud_part {
    int64_t first, count;
    voisin_stream *stream;
    vs_progress progress;
} vs_cloud_part;

/* A part's points, as its device sees them. */
vs_operand vs_clouds_points(const vs_cloud_batch *batch, vs_cloud_part part);

/* A part as the kernels will see it, with points of type `type`, but with no memory yet. */
vs_clouds vs_clouds_shape(const vs_cloud_batch *batch, vs_cloud_part part, voisin_type type);

typedef struct vs_cloud_job {
    vs_cloud_batch *batches[2]; /* The second is optional, and has as many clouds as the first. */
    voisin_stream *stream;      /* The caller's, which has not been checked. */
    vs_progress progress;
    bool unchecked;
    bool uses_host; /* Some array besides those of the batches is on the host. */
    /* Whether `run` should be given this part whole. A part of one cloud is given to it anyway. */
    bool (*suits)(const void *context, vs_cloud_part part);
    /* Queues the work of a part. If it runs out of memory, it is given smaller parts. Several
     * threads may call it at once. */
    voisin_status (*run)(const void *context, vs_cloud_part part);
    const void *context;
} vs_cloud_job;

/* Reads the offsets, runs every cloud, and waits unless the call is one that only enqueues. */
voisin_status vs_clouds_run(voisin_device *device, const vs_cloud_job *job);

/* The temporary buffers of one part. Start with only `stream` set. */
typedef struct vs_staging {
    voisin_stream *stream;
    voisin_buffer *buffers[8];
    int count;
    vs_queued_check check; /* If it has a type, it has begun. */
} vs_staging;

voisin_status vs_stage_array(vs_staging *staging, voisin_type type, int64_t rows, int64_t cols,
                             voisin_array *out);
voisin_status vs_stage_scratch(vs_staging *staging, size_t bytes, voisin_range *out);

/* Gives a column of int64 to the device, packed. */
voisin_status vs_stage_column(vs_staging *staging, vs_operand column, voisin_array *out);

/* Gives memory to `clouds`, which came from vs_clouds_shape. With `check`, it or
 * vs_staging_end waits, and fails unless every point is finite. */
voisin_status vs_stage_clouds(vs_staging *staging, const vs_cloud_batch *batch, vs_cloud_part part,
                              bool check, vs_clouds *clouds);

/* Finds where kernels are to write an output, which may be absent. After them, vs_stage_deliver
 * copies it to the caller if that is elsewhere. */
voisin_status vs_stage_output(vs_staging *staging, vs_operand output, voisin_array *out);
voisin_status vs_stage_deliver(vs_staging *staging, vs_operand output, voisin_array staged);

/* Releases the buffers, ends any check, and returns `status` unless that check fails. */
voisin_status vs_staging_end(vs_staging *staging, voisin_status status);

#endif
