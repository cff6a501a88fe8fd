/* The names of FAISS's classes, metrics and codes, for messages that refuse a file. */
#include <inttypes.h>

#include "base/checked.h"
#include "base/status.h"
#include "io/index/faiss.h"

#define unsupported(...) vs_fail(VOISIN_ERROR_UNSUPPORTED, __VA_ARGS__)

static const struct {
    const char *name;
    const char *tags;
} classes[] = {
    {"IndexFlat", "IxF2 IxFI IxFl"},
    {"IndexIDMap", "IxMp"},
    {"IndexIDMap2", "IxM2"},
    {"IndexIVFFlat", "IwFl"},
    {"IndexScalarQuantizer", "IxSQ"},
    {"IndexIVFScalarQuantizer", "IwSq"},
    {"IndexIVFFlat in an early layout", "IvFl IvFL"},
    {"IndexIVFScalarQuantizer in an early layout", "IvSQ IwSQ"},
    {"IndexFlatPanorama", "IxFP IxFp"},
    {"IndexIVFFlatPanorama", "IwPn IwP2"},
    {"IndexIVFFlatDedup", "IwFd"},
    {"IndexHNSW", "IHNf IHNs IH00"},
    {"IndexHNSWPQ", "IHNp"},
    {"IndexHNSW2Level", "IHN2"},
    {"IndexHNSWRaBitQ", "IHNr"},
    {"IndexHNSWFlatPanorama", "IHfP"},
    {"IndexHNSWCagra", "IHNc IHc2"},
    {"IndexNSG", "INSf INSp INSs"},
    {"IndexNNDescent", "INNf"},
    {"IndexPiPNN", "IPNf IPNs"},
    {"IndexEDEN", "IxEe"},
    {"IndexIVFEDEN", "IwEe"},
    {"IndexSQFastScan", "ISfs"},
    {"IndexIVFSQFastScan", "IwSf"},
    {"IndexLSH", "IxHE IxHe"},
    {"IndexPQ", "IxPq"},
    {"IndexPQ in an early layout", "IxPQ IxPo"},
    {"IndexPQFastScan", "IPfs"},
    {"IndexIVFPQ", "IwPQ"},
    {"IndexIVFPQ in an early layout", "IvPQ"},
    {"IndexIVFPQR", "IvQR IwQR"},
    {"IndexIVFPQFastScan", "IwPf"},
    {"IndexAdditiveQuantizer", "IxRQ IxRq IxLS IxPR IxPL"},
    {"IndexAdditiveQuantizerFastScan", "ILfs IRfs IPRf IPLf"},
    {"IndexIVFAdditiveQuantizer", "IwLS IwRQ IwPL IwPR"},
    {"IndexIVFAdditiveQuantizerFastScan", "IVLf IVRf NPLf NPRf"},
    {"IndexRaBitQ", "Ixrq Ixrr"},
    {"IndexRaBitQFastScan", "Irfn"},
    {"IndexRaBitQFastScan in an early layout", "Irfs"},
    {"IndexIVFRaBitQ", "Iwrq Iwrr"},
    {"IndexIVFRaBitQFastScan", "Iwrn"},
    {"IndexIVFRaBitQFastScan in an early layout", "Iwrf"},
    {"IndexLattice", "IxLa"},
    {"IndexIVFSpectralHash", "IwSh"},
    {"IndexIVFIndependentQuantizer", "IwIQ"},
    {"IndexPreTransform", "IxPT"},
    {"IndexRefine", "IxRF IxRP"},
    {"Index2Layer", "Ix2L"},
    {"IndexRowwiseMinMax", "IRMf IRMh"},
    {"MultiIndexQuantizer", "Imiq"},
    {"ResidualCoarseQuantizer", "ImRQ"},
    {"IndexBinaryFlat", "IBxF"},
    {"IndexBinaryIVF", "IBwF"},
    {"IndexBinaryFromFloat", "IBFf"},
    {"IndexBinaryHNSW", "IBHf IBHc"},
    {"IndexBinaryIDMap", "IBMp IBM2"},
    {"IndexBinaryHash", "IBHh"},
    {"IndexBinaryMultiHash", "IBHm"},
};

static vs_quoted quote_tag(const char *tag)
{
    return vs_quote((vs_span){tag, tag + VS_TAG_BYTES});
}

voisin_status vs_faiss_expect(vs_source *source, const char *name, size_t expected)
{
    uint64_t value = vs_source_unsigned(source, 8);
    VS_TRY(source->status);
    if (value != expected)
        return vs_damaged("%s is %" PRIu64 ", where its header implies %zu", name, value, expected);
    return VOISIN_OK;
}

const char *vs_faiss_class(const char *tag)
{
    for (size_t i = 0; i < VS_COUNT(classes); i++)
        if (vs_faiss_is_among(tag, classes[i].tags))
            return classes[i].name;
    return NULL;
}

voisin_status vs_faiss_refuse_class(const char *role, const char *tag)
{
    const char *name = vs_faiss_class(tag);
    if (!name)
        return vs_malformed("its %s has the tag %s, which is none that FAISS is known to write",
                            role, quote_tag(tag).text);
    /* These wrap several indexes, or have another type of row, so no voisin_index is one of them.
     */
    bool composed =
        vs_faiss_is(tag, "IxPT") || vs_faiss_is(tag, "IxRF") || memcmp(tag, "IB", 2) == 0;
    return unsupported(
        "FAISS's %s (%s) is not supported as its %s. %s", name, quote_tag(tag).text, role,
        composed ? "Try Python's voisin.faiss"
                 : "Voisin reads flat, scalar-quantized, PQ and RaBitQ rows, alone or in IVF, "
                   "and HNSW, each also in one IDMap");
}

voisin_status vs_faiss_refuse_metric(uint64_t metric)
{
    static const char *const names[] = {
        [2] = "L1",        [3] = "Linf",          [4] = "Lp",
        [20] = "Canberra", [21] = "BrayCurtis",   [22] = "JensenShannon",
        [23] = "Jaccard",  [24] = "NaNEuclidean", [25] = "GOWER",
    };
    if (metric < VS_COUNT(names) && names[metric])
        return unsupported("FAISS's METRIC_%s is not supported, only L2 and INNER_PRODUCT",
                           names[metric]);
    return unsupported("FAISS's metric %" PRIu64 " is not supported, only L2 and INNER_PRODUCT",
                       metric);
}

voisin_status vs_faiss_refuse_codes(uint64_t type)
{
    const char *known = "only QT_fp16, and those of 4, 6 and 8 bits that are evenly spaced";
    if (type == 7)
        return unsupported("FAISS's scalar quantizer QT_bf16 is not supported, %s", known);
    return unsupported("FAISS's scalar quantizer %" PRIu64 " is not supported, %s", type, known);
}

voisin_status vs_faiss_refuse_lists(const char *tag)
{
    if (vs_faiss_is(tag, "il00"))
        return unsupported("the index was written without its inverted lists");
    if (vs_faiss_is(tag, "ilod"))
        return unsupported("FAISS's OnDiskInvertedLists are not supported; have FAISS copy them "
                           "into ArrayInvertedLists");
    if (memcmp(tag, "il", 2) == 0)
        return unsupported("FAISS's inverted lists %s are not supported, only ArrayInvertedLists",
                           quote_tag(tag).text);
    return vs_damaged("its inverted lists have the tag %s", quote_tag(tag).text);
}
