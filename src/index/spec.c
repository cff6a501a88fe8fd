#include "index/spec.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/ascii.h"
#include "base/checked.h"
#include "search/request.h"

/* Moves past `word`, in any letter case, and the spaces around it. */
static bool skip(const char **text, const char *word)
{
    const char *at = *text;
    while (*at == ' ')
        at++;
    for (; *word; word++, at++)
        if (vs_ascii_lower(*at) != vs_ascii_lower(*word))
            return false;
    while (*at == ' ')
        at++;
    *text = at;
    return true;
}

/* Moves past "Graph<m>" and its comma. "Graph<m>" alone stands for "Graph<m>,Flat". */
static bool skip_graph(const char **text, int64_t *degree)
{
    const char *at = *text;
    *degree = 0;
    if (!skip(&at, "graph") || *at < '0' || *at > '9')
        return false;
    for (; *at >= '0' && *at <= '9'; at++)
        *degree = VS_MIN(*degree * 10 + (*at - '0'), VOISIN_MAX_DEGREE + 1);
    bool alone = skip(&at, "") && !*at;
    if (!alone && !skip(&at, ","))
        return false;
    *text = alone ? "Flat" : at;
    return true;
}

/* Moves past the name of a codec that has no whole rows, and returns it, or NULL. */
static const vs_codec *skip_codes(const char **text)
{
    const vs_codec *const *codec = vs_codecs;
    while (*codec && !skip(text, (*codec)->name))
        codec++;
    if (*codec || !skip(text, "RaBitQ"))
        return *codec;
    for (codec = vs_codecs; (*codec)->grid.bits != 1;) /* FAISS's name for 1 bit has no number. */
        codec++;
    return *codec;
}

static bool skip_number(const char **text, int64_t *number)
{
    const char *start = *text;
    for (*number = 0; **text >= '0' && **text <= '9'; ++*text)
        *number = VS_MIN(*number * 10 + (**text - '0'), VOISIN_MAX_DIM + 1);
    return *text > start;
}

/* Moves past what follows "PQ": "<m>", perhaps "x<bits>", and perhaps one of FAISS's endings that
 * choose among its own ways of scanning and training. */
static bool skip_parts(const char **text, vs_metadata *metadata)
{
    metadata->bits = VS_PQ_MOST_BITS;
    if (!skip_number(text, &metadata->parts) ||
        (skip(text, "x") && !skip_number(text, &metadata->bits)))
        return false;
    return skip(text, "fsr") || skip(text, "fs") || skip(text, "np") || skip(text, "");
}

/* As skip_codes, and past any ",Refine(<codes>)", which FAISS also spells ",RFlat" for Flat. */
static const vs_codec *skip_codec(const char **text, vs_metadata *metadata)
{
    const vs_codec *codec = skip_codes(text), *whole = NULL;
    if (codec == vs_codec_product() && !skip_parts(text, metadata))
        return NULL;
    if (!codec || !skip(text, ","))
        return codec;
    if (skip(text, "RFlat"))
        return vs_codec_refined(codec, vs_codec_flat(VOISIN_TYPE_F32));
    if (skip(text, "Refine") && skip(text, "("))
        whole = skip_codes(text);
    return whole && skip(text, ")") ? vs_codec_refined(codec, whole) : NULL;
}

voisin_status vs_spec_parse(const char *spec, vs_metadata *metadata)
{
    const char *at = spec ? spec : "Flat", *rest = at;
    metadata->automatic = skip(&rest, "Auto") && !*rest;
    at = metadata->automatic ? "Flat" : at;
    bool graph = skip_graph(&at, &metadata->degree);
    bool ivf = !graph && skip(&at, "ivf"), known = !ivf || (*at >= '0' && *at <= '9');
    metadata->lists = 0;
    for (; ivf && *at >= '0' && *at <= '9'; at++)
        metadata->lists = VS_MIN(metadata->lists * 10 + (*at - '0'), VOISIN_MAX_LISTS + 1);
    metadata->spilled = ivf && skip(&at, "_Spill");
    known = known && (!ivf || skip(&at, ","));
    metadata->codec = skip_codec(&at, metadata);
    metadata->kind = ivf ? &vs_kind_ivf : graph ? &vs_kind_graph : &vs_kind_flat;
    if (!known || !metadata->codec || *at)
        return vs_fail(
            VOISIN_ERROR_UNSUPPORTED,
            "index kind \"%.60s\" is not supported; this release has Auto, and Flat, SQfp16, SQ8, "
            "RaBitQ<1, 2, 4 or 8>, PlainRaBitQ<b> and PQ<m>, each alone or after \"IVF<n>,\" or "
            "\"Graph<m>,\". \",Refine(Flat)\" or \",Refine(SQfp16)\" may follow SQ8 and RaBitQ. "
            "\"IVF<n>_Spill,\" is for the kinds that keep whole rows",
            spec);
    if (ivf && (metadata->lists < 1 || metadata->lists > VOISIN_MAX_LISTS))
        return vs_fail(VOISIN_ERROR_INVALID, "index kind \"%.60s\": there must be 1 to %d lists",
                       spec, VOISIN_MAX_LISTS);
    return VOISIN_OK;
}

void vs_spec_name(const vs_metadata *metadata, char *name, size_t size)
{
    const vs_codec *codec = metadata->codec;
    char codes[32], rows[64];
    if (metadata->parts && metadata->bits != VS_PQ_MOST_BITS)
        snprintf(codes, sizeof codes, "PQ%dx%d", (int)metadata->parts, (int)metadata->bits);
    else if (metadata->parts)
        snprintf(codes, sizeof codes, "PQ%d", (int)metadata->parts);
    else
        snprintf(codes, sizeof codes, "%s", codec->name);
    if (codec->whole)
        snprintf(rows, sizeof rows, "%s,Refine(%s)", codes, codec->whole->name);
    else
        snprintf(rows, sizeof rows, "%s", codes);
    if (vs_shows_lists(metadata))
        snprintf(name, size, "IVF%d%s,%s", (int)metadata->lists, metadata->spilled ? "_Spill" : "",
                 rows);
    else if (metadata->kind->has_graph && strcmp(rows, "Flat") == 0)
        snprintf(name, size, "Graph%d", (int)metadata->degree);
    else if (metadata->kind->has_graph)
        snprintf(name, size, "Graph%d,%s", (int)metadata->degree, rows);
    else
        snprintf(name, size, "%s", rows);
}

bool vs_spec_allows_residual(const vs_metadata *metadata)
{
    if (metadata->spilled) /* A row is stored once for both its lists. */
        return false;
    if (metadata->codec->has_codebook)
        return vs_shows_lists(metadata);
    return metadata->kind->has_lists && metadata->codec->encode && !metadata->codec->grid.bits &&
           metadata->metric != VOISIN_METRIC_COSINE;
}

voisin_status vs_spec_choose_residual(voisin_residual wanted, vs_metadata *metadata)
{
    bool possible = vs_spec_allows_residual(metadata);
    if ((unsigned)wanted > VOISIN_RESIDUAL_YES)
        return vs_fail(VOISIN_ERROR_INVALID, "residual %d is not auto, no or yes", (int)wanted);
    if (wanted == VOISIN_RESIDUAL_YES && !possible)
        return vs_fail(VOISIN_ERROR_INVALID, "only an IVF,SQfp16 index with the metric l2 or ip, "
                                             "or an IVF,PQ index, can keep residuals");
    metadata->residual = wanted ? wanted == VOISIN_RESIDUAL_YES
                                : possible && (vs_spec_routing(metadata) == VOISIN_METRIC_L2 ||
                                               vs_spec_routing(metadata) == VOISIN_METRIC_COSINE);
    return VOISIN_OK;
}

voisin_status vs_nprobe_check(int64_t nprobe)
{
    if (nprobe >= 0)
        return VOISIN_OK;
    return vs_fail(VOISIN_ERROR_INVALID,
                   "nprobe is %" PRId64 "; it must be at least 1, or 0 for the default", nprobe);
}

voisin_status vs_effort_of(const vs_metadata *metadata, int64_t nprobe, int64_t ef, int64_t *effort)
{
    VS_TRY(vs_nprobe_check(nprobe));
    if (ef < 0)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "ef is %" PRId64 "; it must be at least 1, or 0 for the default", ef);
    if (metadata->automatic && (nprobe || ef))
        return vs_fail(VOISIN_ERROR_INVALID, "an Auto index has no nprobe or ef to set, since its "
                                             "kind may change. Ask for a recall");
    *effort = !metadata->automatic && metadata->kind->has_graph ? ef : nprobe;
    return VOISIN_OK;
}

voisin_status vs_request_aim(vs_request *request, double recall)
{
    if (!(recall >= 0 && recall <= 1))
        return vs_fail(VOISIN_ERROR_INVALID, "recall is %g; it must be above 0 and at most 1",
                       recall);
    if (recall > 0 && request->nprobe)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "give either a recall or an effort (nprobe or ef), not both");
    request->recall = recall;
    return VOISIN_OK;
}

voisin_status vs_spec_choose_holder(uint64_t refine_on, vs_metadata *metadata)
{
    if (refine_on > VOISIN_REFINE_ON_DISK)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "refine_on %" PRIu64 " is not the device, the host or the disk", refine_on);
    if (refine_on == VOISIN_REFINE_ON_DEFAULT)
        return VOISIN_OK;
    metadata->whole_on_host = refine_on != VOISIN_REFINE_ON_DEVICE;
    metadata->whole_on_disk = refine_on == VOISIN_REFINE_ON_DISK;
    if (metadata->whole_on_host && !metadata->codec->whole)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "refine_on is the %s, but the index has no whole rows to keep there. Its "
                       "spec needs a Refine, as in RaBitQ4,Refine(Flat)",
                       metadata->whole_on_disk ? "disk" : "host");
    return VOISIN_OK;
}

voisin_status vs_split_check(voisin_split split)
{
    if ((unsigned)split <= VOISIN_SPLIT_SHARDS)
        return VOISIN_OK;
    return vs_fail(VOISIN_ERROR_INVALID, "split %d is not auto, replicas or shards", (int)split);
}

static voisin_status check_parts(const vs_metadata *metadata)
{
    if (metadata->parts < 1 || metadata->dim % metadata->parts)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "PQ%" PRId64 ": the number of parts must divide the dimension, %" PRId64,
                       metadata->parts, metadata->dim);
    if (metadata->bits < 1 || metadata->bits > VS_PQ_MOST_BITS)
        return vs_fail(VOISIN_ERROR_UNSUPPORTED,
                       "PQ with %" PRId64 " bits for each part is not supported, only 1 to %d",
                       metadata->bits, VS_PQ_MOST_BITS);
    return VOISIN_OK;
}

voisin_status vs_spec_pack_bits(vs_metadata *metadata)
{
    if (metadata->metric != VOISIN_METRIC_HAMMING)
        return VOISIN_OK;
    if (metadata->dim < 8 || metadata->dim > VOISIN_MAX_DIM || metadata->dim % 8)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "dim is %" PRId64 "; for the hamming metric it counts bits, and must be a "
                       "multiple of 8 from 8 to %d",
                       metadata->dim, VOISIN_MAX_DIM);
    metadata->dim /= 8;
    if (metadata->codec == vs_codec_flat(VOISIN_TYPE_F32))
        metadata->codec = vs_codec_flat(VOISIN_TYPE_U8);
    return VOISIN_OK;
}

/* Bits go with the hamming metric, and with nothing else. */
static voisin_status check_bits(const vs_metadata *metadata)
{
    bool bits = metadata->codec == vs_codec_flat(VOISIN_TYPE_U8);
    if (metadata->metric != VOISIN_METRIC_HAMMING)
        return bits ? vs_fail(VOISIN_ERROR_INVALID, "rows of bits need the hamming metric")
                    : VOISIN_OK;
    if (!bits || metadata->kind->has_lists)
        return vs_fail(
            VOISIN_ERROR_UNSUPPORTED,
            "the hamming metric needs the index kind Flat or Graph<m>, which keep each row's bits");
    if (metadata->dim > VOISIN_MAX_DIM / 8)
        return vs_fail(VOISIN_ERROR_INVALID, "rows of bits may have up to %d", VOISIN_MAX_DIM);
    return VOISIN_OK;
}

/* Codes alone are for saving memory, which is better spent on more bits than on a second code. */
static voisin_status check_spilled(const vs_metadata *metadata)
{
    if (!vs_shows_lists(metadata) || metadata->lists < 2)
        return vs_fail(VOISIN_ERROR_INVALID, "spilled lists need an IVF index of at least 2 lists");
    if (vs_codec_is_packed(metadata->codec) && !metadata->codec->whole)
        return vs_fail(VOISIN_ERROR_UNSUPPORTED,
                       "spilled lists need whole rows: Flat, SQfp16, or codes with a Refine");
    return VOISIN_OK;
}

voisin_status vs_spec_check(vs_metadata *metadata)
{
    VS_TRY(metadata->spilled ? check_spilled(metadata) : VOISIN_OK);
    VS_TRY(vs_metric_check(metadata->metric));
    VS_TRY(check_bits(metadata));
    VS_TRY(vs_nprobe_check(metadata->nprobe));
    VS_TRY(vs_split_check(metadata->split));
    if (metadata->dim < 1 || metadata->dim > VOISIN_MAX_DIM)
        return vs_fail(VOISIN_ERROR_INVALID, "dim is %" PRId64 "; it must be 1 to %d",
                       metadata->dim, VOISIN_MAX_DIM);
    if (metadata->lists < 0 || metadata->lists > VOISIN_MAX_LISTS)
        return vs_fail(VOISIN_ERROR_INVALID, "%" PRId64 " lists; there may be up to %d",
                       metadata->lists, VOISIN_MAX_LISTS);
    if ((unsigned)metadata->routing > VOISIN_ROUTING_IP)
        return vs_fail(VOISIN_ERROR_INVALID, "routing %d is not the metric, l2 or ip",
                       (int)metadata->routing);
    if (metadata->codec->has_codebook && !metadata->codec->ranges)
        VS_TRY(check_parts(metadata));
    bool graph = metadata->kind->has_graph;
    if (graph && (metadata->degree < VOISIN_MIN_DEGREE || metadata->degree > VOISIN_MAX_DEGREE))
        return vs_fail(VOISIN_ERROR_INVALID, "Graph<m>: a row must have m = %d to %d edges",
                       VOISIN_MIN_DEGREE, VOISIN_MAX_DEGREE);
    if (!vs_shows_lists(metadata) && vs_codec_is_packed(metadata->codec)) {
        metadata->kind = graph ? &vs_kind_coded_graph : &vs_kind_centred;
        /* A plain grid's origin is the rows' mean itself, and not its direction. */
        metadata->routing = metadata->codec->grid.plain ? VOISIN_ROUTING_L2 : VOISIN_ROUTING_METRIC;
        metadata->lists = 1;
        metadata->nprobe = graph ? metadata->nprobe : 0;
    } else if (graph) {
        metadata->routing = VOISIN_ROUTING_METRIC;
        metadata->trained = true;
    } else if (!metadata->kind->has_lists) {
        metadata->kind = vs_kind_exact_or_wide(metadata->metric, metadata->codec, metadata->dim);
        metadata->routing = VOISIN_ROUTING_METRIC;
        metadata->nprobe = 0;
        metadata->trained = true;
    }
    return VOISIN_OK;
}

voisin_metric vs_spec_routing(const vs_metadata *metadata)
{
    if (metadata->routing == VOISIN_ROUTING_METRIC)
        return metadata->metric;
    return metadata->routing == VOISIN_ROUTING_L2 ? VOISIN_METRIC_L2 : VOISIN_METRIC_IP;
}
