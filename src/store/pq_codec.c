#include "store/pq_codec.h"

#include "base/alloc.h"
#include "base/checked.h"
#include "base/float_mode.h"
#include "base/status.h"
#include "runtime/stream.h"

voisin_status vs_codebook_check(vs_pq pq, const float *parameters)
{
    float peak = 0;
    for (size_t i = 0; i < (size_t)vs_pq_parameter_rows(pq) * (size_t)pq.dim; i++) {
        if (!isfinite(parameters[i]))
            return vs_fail(VOISIN_ERROR_INVALID, "the codebook has a value that is not finite");
        peak = fmaxf(peak, fabsf(parameters[i]));
    }
    if (peak > VS_PQ_LARGEST / 4 || (peak > 0 && peak < VS_PQ_SMALLEST))
        return vs_fail(VOISIN_ERROR_INVALID,
                       "the codebook's largest value is %g, which is not from 1e-15 to 1e17. Scale "
                       "the rows, or use Flat",
                       (double)peak);
    return VOISIN_OK;
}

/* Fills in the entries and the columns from the parameters, and returns the reach. */
static float expand(vs_pq pq, float *book)
{
    size_t dim = (size_t)pq.dim, count = (size_t)1 << pq.bits, width = dim / (size_t)pq.parts;
    const float *low = book + (size_t)vs_codebook_start(pq, VS_CODEBOOK_PARAMETERS) * dim;
    float *entries = book + (size_t)vs_codebook_start(pq, VS_CODEBOOK_ENTRIES) * dim;
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    double square = 0;
    for (size_t first = 0; first < dim; first += width) {
        double most = 0;
        for (size_t e = 0; e < count; e++) {
            double sum = 0;
            for (size_t j = first; j < first + width; j++) {
                float *value = &entries[e * dim + j];
                if (pq.even)
                    *value =
                        (float)(low[j] + ((double)e + 0.5) * low[dim + j] / (double)(count - 1));
                book[j * count + e] = *value;
                sum += (double)*value * *value;
            }
            most = VS_MAX(most, sum);
        }
        square += most;
    }
    float reach = (float)(sqrt(square) * (1 + 0x1p-20));
    vs_float_mode_leave(&callers);
    return reach;
}

/* The parameters pass through the device, which converts them. */
static voisin_status write_book(voisin_stream *stream, vs_pq pq, vs_operand parameters,
                                voisin_array book, float *host, float *reach)
{
    int64_t start = vs_codebook_start(pq, VS_CODEBOOK_PARAMETERS);
    voisin_array converted = vs_array_slice(book, start, parameters.array.rows);
    VS_TRY(vs_rows_convert(stream, parameters, &converted));
    VS_TRY(vs_array_read(stream, host + start * pq.dim, converted));
    VS_TRY(vs_codebook_check(pq, host + start * pq.dim));
    *reach = expand(pq, host);
    return vs_array_write(stream, book, host);
}

voisin_status vs_codebook_create(voisin_stream *stream, vs_pq pq, vs_operand parameters,
                                 bool residual, vs_rows *centroids)
{
    int64_t before = vs_codebook_start(pq, VS_CODEBOOK_ORIGINS), lists = centroids->stored.rows;
    voisin_array all;
    VS_TRY(vs_array_create(stream, VOISIN_TYPE_F32, before + lists, pq.dim, &all));
    centroids->origins = vs_array_slice(all, before, lists);
    VS_TRY(residual
               ? vs_rows_store(stream, vs_operand_own(centroids->stored), &centroids->origins, 0)
               : voisin_buffer_fill(stream, vs_range_all(all.buffer), 0));
    float *host = vs_calloc((size_t)before, all.stride);
    voisin_status status = host ? write_book(stream, pq, parameters, vs_array_slice(all, 0, before),
                                             host, &centroids->reach)
                                : VOISIN_ERROR_MEMORY;
    status = vs_stream_finish(stream, status);
    free(host);
    return status;
}

static vs_pq_coding pq_coding(vs_coding coding, voisin_array values, vs_codebook_part book)
{
    return (vs_pq_coding){coding.pq,     values,
                          coding.codes,  vs_codebook_array(coding.pq, coding.centroids, book),
                          coding.labels, .origins = coding.centroids};
}

/* A grid that does not rotate only converts rows to float32, and for cosine to unit length. */
voisin_status vs_pq_encode(voisin_stream *stream, voisin_array rows, vs_coding to, int64_t number)
{
    (void)number;
    const vs_kernels *kernels = vs_kernels_of(stream->device);
    vs_rotate convert = {{.dim = to.pq.dim}, rows, rows, .unit = to.metric == VOISIN_METRIC_COSINE};
    if (rows.type != VOISIN_TYPE_F32)
        VS_TRY(vs_array_create(stream, VOISIN_TYPE_F32, rows.rows, rows.cols, &convert.to));
    bool converts = convert.unit || rows.type != VOISIN_TYPE_F32;
    voisin_status status = converts ? kernels->grid->rotate(stream, &convert) : VOISIN_OK;
    vs_pq_coding coding = pq_coding(to, convert.to, VS_CODEBOOK_PARAMETERS);
    if (status == VOISIN_OK)
        status = kernels->pq->encode(stream, &coding);
    if (convert.to.buffer != rows.buffer)
        voisin_buffer_release(convert.to.buffer, stream);
    return vs_stream_finish(stream, status);
}

static voisin_status decode_step(voisin_stream *stream, vs_coding from, voisin_array indices,
                                 voisin_array stage)
{
    vs_pq_coding coding = pq_coding(from, stage, VS_CODEBOOK_ENTRIES);
    coding.indices = indices;
    return vs_kernels_of(stream->device)->pq->decode(stream, &coding);
}

voisin_status vs_pq_decode(voisin_stream *stream, vs_coding from, voisin_array indices,
                           vs_operand to)
{
    return vs_decode_in_steps(stream, decode_step, from, indices, to);
}
