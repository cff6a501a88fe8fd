/* Creating, locking, describing and releasing an index. */
#include "index/index.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "index/hubs.h"
#include "index/multi/multi.h"
#include "runtime/capture.h"
#include "runtime/device.h"

static voisin_status ask_host(void *context)
{
    const voisin_interrupt *interrupt = context;
    if (!interrupt->check(interrupt->user))
        return VOISIN_OK;
    return vs_fail(VOISIN_ERROR_CANCELLED,
                   "the wait for another thread's call on the index was cancelled");
}

vs_poll vs_index_poll(voisin_index *index)
{
    voisin_interrupt *interrupt = &index->device->interrupt;
    return (vs_poll){interrupt->check ? ask_host : NULL, interrupt};
}

static bool goes_on(void *user, double done)
{
    (void)done;
    voisin_index *index = user;
    const voisin_interrupt *interrupt = &index->device->interrupt;
    if (vs_now_coarse() < index->check_due)
        return true;
    if (interrupt->check(interrupt->user))
        return false;
    index->check_due = vs_now_coarse() + VS_POLL_SECONDS;
    return true;
}

vs_progress vs_index_upkeep(voisin_index *index)
{
    voisin_progress callback = {index->device->interrupt.check ? goes_on : NULL, index};
    return vs_progress_of(callback, "the index's upkeep");
}

voisin_status vs_refuse_forked(void)
{
    return vs_fail(VOISIN_ERROR_INVALID,
                   "the process was forked while another thread was changing this index, so "
                   "the child cannot use it. Fork between changes, or load the index in the child");
}

voisin_status vs_index_lock(voisin_index *index, vs_lock_mode mode, vs_ticket *ticket)
{
    if (!vs_lock_is_sound(&index->lock))
        return vs_refuse_forked();
    ticket->mode = mode;
    return vs_lock_acquire(&index->lock, ticket, vs_index_poll(index));
}

voisin_status vs_index_lock_rows(voisin_index *index, unsigned needs, vs_ticket *ticket)
{
    for (;;) {
        VS_TRY(vs_index_lock(index, VS_LOCK_READ, ticket));
        bool usable = true;
        VS_EACH_MEMBER (member, index)
            usable &= !member->store.compaction && !(member->store.stale & needs);
        if (usable)
            return VOISIN_OK;
        vs_index_unlock(index, *ticket);
        VS_TRY(vs_change_begin(index, NULL));
        vs_change_end(index, NULL);
    }
}

static voisin_status fit_codec(vs_member *member)
{
    const vs_metadata *metadata = member->metadata;
    const vs_kernels *kernels = vs_kernels_of(member->device);
    if ((metadata->codec->grid.bits && !kernels->grid) ||
        (metadata->codec->has_codebook && !kernels->pq))
        return vs_fail(VOISIN_ERROR_UNSUPPORTED, "%s cannot search %s codes",
                       member->device->info.name, metadata->codec->name);
    bool uses_host = metadata->whole_on_host && member->device->info.kind != VOISIN_DEVICE_CPU;
    return uses_host ? vs_member_use_host(member) : VOISIN_OK;
}

voisin_status vs_index_create(voisin_device *device, const vs_metadata *metadata,
                              size_t scratch_bytes, voisin_index **out)
{
    vs_metadata empty = *metadata;
    empty.trained = false;
    empty.positional = true;
    empty.count = empty.next_id = empty.recall.rows = 0;
    VS_TRY(vs_spec_check(&empty));

    int members = 0;
    while (voisin_device_member(device, members))
        members++;
    voisin_index *index = vs_calloc(1, sizeof *index + (size_t)members * sizeof(vs_member));
    if (!index)
        return VOISIN_ERROR_MEMORY;
    *index = (voisin_index){
        .device = vs_device_retain(device),
        .references = 1,
        .scratch_limit = scratch_bytes ? scratch_bytes : VS_DEFAULT_SCRATCH,
        .metadata = empty,
        .ops = &vs_single_ops,
        .shard_count = 1,
        .member_count = members,
    };
    vs_lock_init(&index->lock);
    vs_lock_init(&index->gate);
    index->metadata.tuning = metadata->tuning ? vs_alloc_aligned(vs_tuning_bytes(empty.dim)) : NULL;
    if (index->metadata.tuning)
        memcpy(index->metadata.tuning, metadata->tuning, vs_tuning_bytes(empty.dim));
    for (int i = 0; i < members; i++, device = device->next)
        vs_member_init(&index->members[i], device, &index->metadata);
    voisin_status status =
        (members > 1 && !vs_multi_wrap(index)) || !index->metadata.tuning != !metadata->tuning
            ? VOISIN_ERROR_MEMORY
            : VOISIN_OK;
    for (int i = 0; i < members && status == VOISIN_OK; i++)
        status = fit_codec(&index->members[i]);
    if (status == VOISIN_OK)
        *out = index;
    else
        voisin_index_release(index);
    return status;
}

voisin_status voisin_index_create(voisin_device *device, const voisin_index_params *params,
                                  voisin_index **out)
{
    VS_REQUIRE(out);
    *out = NULL;
    VS_REQUIRE(device);
    VS_REQUIRE(params);
    VS_REQUIRE_KNOWN(params);
    vs_metadata metadata = {.dim = params->dim,
                            .metric = vs_metric_ranking(params->metric),
                            .lengths = params->metric == VOISIN_METRIC_EUCLIDEAN,
                            .routing = params->routing,
                            .split = params->split};
    VS_TRY(vs_spec_parse(params->spec, &metadata));
    VS_TRY(vs_effort_of(&metadata, params->nprobe, params->ef, &metadata.nprobe));
    VS_TRY(vs_request_aim(&(vs_request){.nprobe = metadata.nprobe}, params->recall));
    metadata.aim = params->recall;
    if (metadata.automatic && (params->routing || params->residual || params->refine_on))
        return vs_fail(VOISIN_ERROR_INVALID,
                       "an Auto index chooses its own routing, residual and refine_on");
    VS_TRY(vs_spec_pack_bits(&metadata));
    VS_TRY(vs_spec_choose_residual(params->residual, &metadata));
    VS_TRY(vs_spec_choose_holder(params->refine_on, &metadata));
    return vs_index_create(device, &metadata, params->scratch_bytes, out);
}

void voisin_index_release(voisin_index *index)
{
    if (!index || atomic_fetch_sub(&index->references, 1) != 1)
        return;
    vs_message earlier;
    vs_message_save(&earlier);
    vs_capture_collect();
    /* In a child that was forked during a change, the members may point to freed memory. */
    if (vs_lock_is_sound(&index->lock)) {
        VS_EACH_MEMBER (member, index) {
            vs_member_destroy(member);
            vs_context_release(member->device, NULL);
        }
        vs_multi_free(index->multi);
        free(index->metadata.tuning);
        vs_hubs_forget(index);
    }
    voisin_device_release(index->device);
    vs_lock_destroy(&index->lock);
    vs_lock_destroy(&index->gate);
    free(index);
    vs_message_restore(&earlier);
}

int64_t voisin_index_count(voisin_index *index)
{
    return index ? index->count : 0;
}

voisin_status voisin_index_describe(voisin_index *index, voisin_index_info *out)
{
    VS_REQUIRE(index);
    VS_REQUIRE(out);
    const vs_metadata *metadata = &index->metadata;
    vs_ticket ticket;
    VS_TRY(vs_index_lock(index, VS_LOCK_READ, &ticket));

    *out = (voisin_index_info){
        .dim = metadata->dim * vs_dims_per_column(metadata->metric),
        .metric = vs_named_metric(metadata),
        .routing = metadata->routing,
        .type = metadata->codec->real,
        .trained = metadata->trained,
        .positional = metadata->positional,
        .lists = vs_shows_lists(metadata) ? metadata->lists : 0,
        .degree = metadata->degree,
        .count = metadata->count,
        .next_id = metadata->next_id,
        .split = index->split,
        .recall = 1,
        .residual = metadata->residual,
        .picks_nprobe = vs_chooses_effort(metadata, 0, 0),
        .refine_on = !metadata->codec->whole   ? VOISIN_REFINE_ON_DEFAULT
                     : metadata->whole_on_disk ? VOISIN_REFINE_ON_DISK
                     : metadata->whole_on_host ? VOISIN_REFINE_ON_HOST
                                               : VOISIN_REFINE_ON_DEVICE,
    };

    vs_spec_name(metadata, out->layout, sizeof out->layout);
    snprintf(out->spec, sizeof out->spec, "%s", metadata->automatic ? "Auto" : out->layout);
    out->aim = vs_recall_aim(metadata->aim, false);
    VS_EACH_MEMBER (member, index) {
        out->bytes += vs_store_bytes(&member->store) + vs_store_bytes(&member->centroids);
        out->host_bytes += vs_store_host_bytes(&member->store);
        if (metadata->kind->describe)
            metadata->kind->describe(&member->store, metadata, out);
    }
    if (!vs_codec_knows_recall(metadata->codec))
        out->recall = 0;
    vs_index_unlock(index, ticket);
    return VOISIN_OK;
}

voisin_status vs_index_ready(const voisin_index *index, const char *doing)
{
    if (index->metadata.trained)
        return VOISIN_OK;
    char spec[VS_SPEC_BYTES];
    vs_spec_name(&index->metadata, spec, sizeof spec);
    return vs_fail(VOISIN_ERROR_INVALID, "cannot %s: the %s index is not trained. Train it first",
                   doing, spec);
}
