/* The public calls that save, load and verify an index. They open the file, choose between Voisin's
 * format and FAISS's, and leave the content to that format's code. */
#include <voisin/index_file.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "index/index.h"
#include "io/failure.h"
#include "io/index/faiss.h"
#include "io/overwrite.h"

typedef struct save_job {
    const voisin_save_params *params;
    bool faiss;
    vs_saving saving;
    vs_atomic_file target;
} save_job;

static voisin_status name_failure(const char *path, voisin_status status)
{
    return path ? vs_name_failure(path, status) : status;
}

static bool is_for_faiss(const voisin_save_params *params)
{
    const char *dot = params->path ? strrchr(params->path, '.') : NULL;
    if (params->format == VOISIN_FORMAT_AUTO)
        return dot && vs_span_is(vs_span_of(dot), ".faiss");
    return params->format == VOISIN_FORMAT_FAISS;
}

static voisin_status encode(save_job *job)
{
    vs_saving *saving = &job->saving;
    const vs_metadata *metadata = &saving->metadata;
    VS_TRY(vs_records_create(&saving->batch, metadata, vs_records_step(metadata)));
    if (vs_centroid_values(metadata) > 0) {
        saving->centroids = vs_calloc(vs_centroid_values(metadata), vs_centroid_width(metadata));
        if (!saving->centroids)
            return VOISIN_ERROR_MEMORY;
        VS_TRY(vs_snapshot_centroids(saving->snapshot, saving->centroids));
    }
    VS_TRY(vs_snapshot_graph(saving->snapshot, &saving->graph));
    VS_TRY(job->faiss ? vs_faiss_write(saving) : vs_native_write(saving));
    saving->sink.done = 1;
    vs_sink_flush(&saving->sink);
    return saving->sink.status;
}

/* The snapshot blocks changes to the index, so it is closed before the slow sync to disk. */
static voisin_status write_index(save_job *job, voisin_index *index)
{
    vs_saving *saving = &job->saving;
    bool to_file = !job->params->writer.write;
    voisin_index_info info;
    VS_TRY(voisin_index_describe(index, &info));
    saving->default_nprobe = info.degree ? info.ef : info.nprobe;
    saving->threads = voisin_device_threads(index->device);

    VS_TRY(vs_snapshot_open(index, &saving->metadata, &saving->snapshot));
    /* FAISS's file has each row in its first list alone, and so needs more of them probed. */
    const vs_metadata *metadata = &saving->metadata;
    if (metadata->spilled)
        saving->default_nprobe = vs_recall_unspilled_nprobe(
            &metadata->recall, vs_recall_aim(metadata->aim, metadata->codec->whole),
            metadata->lists, metadata->count);
    voisin_status status = job->faiss ? vs_faiss_check(saving) : VOISIN_OK;
    if (status == VOISIN_OK && !job->params->check_only) {
        status = to_file ? vs_atomic_file_open(&job->target, true) : VOISIN_OK;
        saving->sink.stream = job->target.stream;
        if (status == VOISIN_OK)
            status = encode(job);
    }
    vs_snapshot_close(saving->snapshot);
    return status;
}

static voisin_status write_file(save_job *job, voisin_index *index)
{
    VS_TRY(vs_atomic_file_find(&job->target, job->params->path));
    VS_TRY(vs_refuse_overwriting_vectors(&job->target, job->params->path));
    VS_TRY(write_index(job, index));
    if (job->params->check_only)
        return VOISIN_OK;
    VS_TRY(vs_atomic_file_sync(&job->target));
    return vs_atomic_file_publish(&job->target, false);
}

voisin_status voisin_index_save(voisin_index *index, const voisin_save_params *params)
{
    VS_REQUIRE(index);
    VS_REQUIRE(params);
    VS_REQUIRE_KNOWN(params);
    if (!params->path && !params->writer.write)
        return vs_fail(VOISIN_ERROR_INVALID, "voisin_index_save: give a `path` or a `writer`");
    if ((unsigned)params->format > VOISIN_FORMAT_FAISS)
        return vs_fail(VOISIN_ERROR_INVALID, "`format` is %d, which is none", (int)params->format);
    if ((unsigned)params->id_map > VOISIN_ID_MAP_2)
        return vs_fail(VOISIN_ERROR_INVALID, "`id_map` is %d, which is none", (int)params->id_map);
    if (params->direct_map > VOISIN_DIRECT_MAP_HASHTABLE)
        return vs_fail(VOISIN_ERROR_INVALID, "`direct_map` is %d, which is none",
                       (int)params->direct_map);

    if (params->quantizer_m < 0 || params->quantizer_m > VOISIN_MAX_DEGREE / 2)
        return vs_fail(VOISIN_ERROR_INVALID, "`quantizer_m` is %d; it must be 0 to %d",
                       (int)params->quantizer_m, VOISIN_MAX_DEGREE / 2);

    save_job *job = vs_calloc(1, sizeof *job);
    if (!job)
        return VOISIN_ERROR_MEMORY;
    job->params = params;
    job->faiss = is_for_faiss(params);
    job->saving.id_map = params->id_map;
    job->saving.direct_map = (voisin_direct_map)params->direct_map;
    job->saving.fast_scan = params->fast_scan;
    job->saving.quantizer_m = params->quantizer_m;
    job->saving.quantizer_ef = params->quantizer_ef;
    job->saving.omit_derived = params->omit_derived;
    job->saving.sink.writer = params->writer;
    job->saving.sink.progress = params->progress;
    voisin_status status;
    if (params->writer.write) {
        status = write_index(job, index);
    } else {
        vs_signal_mask signals;
        vs_write_signals_block(&signals);
        status = write_file(job, index);
        vs_atomic_file_finish(&job->target, status == VOISIN_OK);
        vs_atomic_file_sync_folder(&job->target);
        vs_write_signals_restore(&signals);
    }
    free(job->saving.batch.rows);
    free(job->saving.centroids);
    free(job);
    return name_failure(params->path, status);
}

static voisin_status decode(vs_loading *loading)
{
    char tag[VS_TAG_BYTES];
    VS_TRY(vs_source_bytes(&loading->source, tag, sizeof tag));
    if (memcmp(tag, VS_NATIVE_MAGIC, sizeof tag) == 0) {
        loading->origin.format = VOISIN_FORMAT_VOISIN;
        return vs_native_read(loading);
    }
    if (vs_faiss_class(tag)) {
        loading->origin.format = VOISIN_FORMAT_FAISS;
        return vs_faiss_read(loading, tag);
    }
    return vs_malformed("is not an index file of Voisin's, or a known one of FAISS's: it starts "
                        "with %s",
                        vs_quote((vs_span){tag, tag + sizeof tag}).text);
}

static voisin_status read_file(vs_loading *loading, const char *path, bool map)
{
    vs_source *source = &loading->source;
    if (!source->reader.read)
        VS_TRY(vs_source_open(source, path));
    map = map && source->sized && !VS_BIG_ENDIAN && !voisin_device_member(loading->device, 1);
    loading->may_map = map && voisin_device_describe(loading->device)->kind == VOISIN_DEVICE_CPU;
    loading->may_map_whole = map && !loading->may_map;
    VS_TRY(decode(loading));
    VS_TRY(vs_spec_choose_holder(loading->refine_on, &loading->metadata));
    return vs_source_report(source);
}

/* Frees what a reader needed only while it read. */
static void end_reading(vs_loading *loading)
{
    vs_file_close(&loading->source.file);
    free(loading->batch.rows);
    free(loading->centroids);
}

static voisin_status make_index(vs_loading *loading, voisin_index **out)
{
    const vs_metadata *metadata = &loading->metadata;
    if (loading->origin.mapped)
        return vs_index_from_sections(loading->device, metadata, loading->sections,
                                      loading->scratch_bytes, out);
    vs_builder *builder = loading->builder;
    loading->builder = NULL;
    VS_TRY(vs_builder_finish(builder, out));
    /* The builder has raised the next id above the rows' ids, which only older formats need. */
    if (loading->origin.version >= 2)
        (*out)->metadata.next_id = VS_MAX(metadata->next_id, metadata->count);
    return VOISIN_OK;
}

voisin_status voisin_index_load(voisin_device *device, const voisin_load_params *params,
                                voisin_index **out)
{
    VS_REQUIRE(out);
    *out = NULL;
    VS_REQUIRE(device);
    VS_REQUIRE(params);
    VS_REQUIRE_KNOWN(params);
    if (!params->path && !params->reader.read)
        return vs_fail(VOISIN_ERROR_INVALID, "voisin_index_load: give a `path` or a `reader`");

    VS_TRY(vs_split_check(params->split));

    vs_loading loading = {
        .source = {.reader = params->reader, .progress = params->progress},
        .device = device,
        .scratch_bytes = params->scratch_bytes,
        .split = params->split,
        .refine_on = (voisin_refine_on)VS_MIN(params->refine_on, INT32_MAX),
    };
    voisin_status status = read_file(&loading, params->path, params->map);
    end_reading(&loading);
    if (status == VOISIN_OK)
        status = vs_blame_file(make_index(&loading, out));
    vs_builder_discard(loading.builder);
    for (int section = 0; section < VS_SECTIONS; section++)
        voisin_buffer_release(loading.sections[section], NULL);
    if (params->out_origin)
        *params->out_origin = loading.origin;
    return name_failure(params->path, status);
}

voisin_status voisin_index_verify(const voisin_verify_params *params)
{
    VS_REQUIRE(params);
    VS_REQUIRE_KNOWN(params);
    if (!params->path && !params->reader.read)
        return vs_fail(VOISIN_ERROR_INVALID, "voisin_index_verify: give a `path` or a `reader`");

    vs_loading loading = {.source = {.reader = params->reader, .progress = params->progress}};
    voisin_status status = read_file(&loading, params->path, false);
    end_reading(&loading);
    if (params->out_origin)
        *params->out_origin = loading.origin;
    return name_failure(params->path, status);
}
