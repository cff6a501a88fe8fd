/* A k-nearest search of an index, made directly or through a searcher. */
#include <voisin/searcher.h>

#include "base/alloc.h"
#include "index/index.h"
#include "runtime/capture.h"
#include "runtime/stream.h"

/* A search that has no searcher uses one with neither a context nor a stream. */
struct voisin_searcher {
    voisin_index *index;
    size_t scratch_limit;
    vs_context *context;
    voisin_stream *stream; /* For searches that name none. */
};

/* A graph can hold only a search that does nothing but enqueue. */
static voisin_status check_capture(const voisin_index *index, const voisin_search_params *params,
                                   vs_request *request)
{
    VS_TRY(vs_operand_ids(index->device, &params->allow, "allow", &request->allow));
    const char *obstacle = index->member_count > 1         ? "several devices"
                           : vs_request_uses_host(request) ? "an array on the host"
                           : params->filter || params->filters
                               ? "a filter other than an array `allow`"
                           : params->counts || params->progress.report ? "counts or progress"
                                                                       : NULL;
    request->captured = true;
    if (!obstacle)
        return VOISIN_OK;
    return vs_fail(VOISIN_ERROR_UNSUPPORTED,
                   "the given stream is capturing a graph, which cannot hold a search with %s",
                   obstacle);
}

/* Takes an `allow` that has a row of ids for each query. */
static voisin_status check_candidates(const voisin_index *index, const voisin_search_params *params,
                                      vs_request *request)
{
    vs_operand given;
    VS_TRY(vs_operand_id_rows(index->device, &params->allow, "allow", request->queries.array.rows,
                              &given));
    if (given.home)
        return vs_fail(VOISIN_ERROR_INVALID, "allow: a row for each query must be in host memory");
    if (params->filter || params->filters)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "a search takes only one of `allow`, `filter` and `filters`");
    request->candidates = given.array;
    return VOISIN_OK;
}

static voisin_status search(const voisin_searcher *searcher, const voisin_search_params *params)
{
    voisin_index *index = searcher->index;
    bool capturing;
    VS_TRY(vs_stream_capturing(index->device, params->stream, &capturing));
    vs_request request;
    VS_TRY(vs_bits_check(index->metadata.metric, &params->queries, "queries", index->metadata.dim));
    VS_TRY(vs_request_check(index->device, &params->queries, index->metadata.dim, params->k,
                            &params->out_ids, &params->out_distances, &request));
    VS_TRY(vs_effort_of(&index->metadata, params->nprobe, params->ef, &request.nprobe));
    VS_TRY(vs_request_aim(&request, params->recall));
    request.epilogue.lengths = index->metadata.lengths;
    if (params->radius)
        VS_TRY(vs_request_cut(&request, index->metadata.metric, *params->radius));

    VS_TRY(capturing ? check_capture(index, params, &request) : VOISIN_OK);
    request.counts = params->counts;
    request.scratch_limit = searcher->scratch_limit;
    request.progress = vs_progress_of(params->progress, "the search");
    voisin_stream *given = params->stream ? params->stream : searcher->stream, *stream = NULL;
    VS_TRY(vs_stream_obtain(index->device, given, &stream));

    vs_ticket ticket;
    voisin_filter *made = NULL;
    vs_filter_arguments filters = {&params->allow, params->filter, params->filters};
    voisin_status status =
        params->allow.cols > 1 && !vs_array_absent(&params->allow)
            ? check_candidates(index, params, &request)
            : vs_request_filter(&request, index->device, stream, filters, index->count, &made);
    if (status == VOISIN_OK)
        status = vs_index_lock_rows(index, VS_DERIVED_ALL, &ticket);
    if (status == VOISIN_OK) {
        status = vs_index_ready(index, "search");
        if (status == VOISIN_OK)
            status = index->ops->search(index, &request, searcher->context, stream,
                                        params->stream != NULL);
        vs_index_unlock(index, ticket);
    }
    voisin_filter_release(made);
    vs_stream_return(stream, given);
    return status;
}

voisin_status voisin_index_search(voisin_index *index, const voisin_search_params *params)
{
    VS_REQUIRE(index);
    VS_REQUIRE(params);
    VS_REQUIRE_KNOWN(params);
    return search(&(voisin_searcher){index, .scratch_limit = index->scratch_limit}, params);
}

static voisin_status create(voisin_index *index, size_t scratch_limit, voisin_searcher **out)
{
    voisin_searcher *searcher = vs_calloc(1, sizeof *searcher);
    if (!searcher)
        return VOISIN_ERROR_MEMORY;
    *searcher = (voisin_searcher){.index = index, .scratch_limit = scratch_limit};
    voisin_status status = voisin_stream_create(index->device, &searcher->stream);
    if (status == VOISIN_OK)
        status = vs_context_reserve(index->device, &searcher->context);
    if (status != VOISIN_OK) {
        voisin_stream_release(searcher->stream);
        free(searcher);
        return status;
    }
    atomic_fetch_add(&index->references, 1);
    *out = searcher;
    return VOISIN_OK;
}

voisin_status voisin_searcher_create(voisin_index *index, const voisin_searcher_params *params,
                                     voisin_searcher **out)
{
    VS_REQUIRE(out);
    *out = NULL;
    VS_REQUIRE(index);
    if (params)
        VS_REQUIRE_KNOWN(params);
    return create(
        index, params && params->scratch_bytes ? params->scratch_bytes : index->scratch_limit, out);
}

voisin_status voisin_searcher_clone(const voisin_searcher *searcher, voisin_searcher **out)
{
    VS_REQUIRE(out);
    *out = NULL;
    VS_REQUIRE(searcher);
    return create(searcher->index, searcher->scratch_limit, out);
}

void voisin_searcher_release(voisin_searcher *searcher)
{
    if (!searcher)
        return;
    vs_context_release(searcher->index->device, searcher->context);
    voisin_stream_release(searcher->stream);
    voisin_index_release(searcher->index);
    free(searcher);
}

voisin_stream *voisin_searcher_stream(const voisin_searcher *searcher)
{
    return searcher ? searcher->stream : NULL;
}

voisin_status voisin_searcher_search(voisin_searcher *searcher, const voisin_search_params *params)
{
    VS_REQUIRE(searcher);
    VS_REQUIRE(params);
    VS_REQUIRE_KNOWN(params);
    return search(searcher, params);
}
