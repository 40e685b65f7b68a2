/* WebP, through libwebp's decoder of animations, which also reads a still image. An animation gives
 * its first frame. */
#include "plugins/data/images/format.h"
#include "sdk/support/buffer.h"

#include <errno.h>
#include <string.h>
#include <webp/demux.h>

/* The library gives no reason for a failure, so the caller clears errno first. */
static levin_status fail(levin_error *error)
{
    return errno == ENOMEM ? out_of_memory(error)
                           : levin_fail(error, LEVIN_INVALID, CUT_SHORT " or damaged");
}

static levin_bytes find_chunk(const WebPDemuxer *container, const char *type)
{
    WebPChunkIterator found;
    if (!WebPDemuxGetChunk(container, type, 1, &found))
        return (levin_bytes){0};
    const levin_bytes chunk = {found.chunk.bytes, found.chunk.size};
    WebPDemuxReleaseChunkIterator(&found);
    return chunk;
}

static levin_status read_header(levin_bytes file, image_header *header, levin_error *error)
{
    errno = 0;
    WebPDemuxer *container = WebPDemux(&(WebPData){file.data, file.size});
    if (!container)
        return fail(error);
    *header = (image_header){WebPDemuxGetI(container, WEBP_FF_CANVAS_WIDTH),
                             WebPDemuxGetI(container, WEBP_FF_CANVAS_HEIGHT),
                             find_chunk(container, "EXIF"), find_chunk(container, "XMP ")};
    WebPDemuxDelete(container);
    return LEVIN_OK;
}

static levin_status read_frame(WebPAnimDecoder *decoder, region *area, scratch *pixels,
                               levin_error *error)
{
    WebPAnimInfo info;
    uint8_t *canvas = NULL;
    int time = 0;
    if (!WebPAnimDecoderGetInfo(decoder, &info) || !WebPAnimDecoderGetNext(decoder, &canvas, &time))
        return fail(error);
    *area = (region){0, area->top, info.canvas_width, area->height};
    const int64_t row = area->width * PIXEL_BYTES;
    if (!scratch_reserve(pixels, row * area->height))
        return out_of_memory(error);
    memcpy(pixels->data, canvas + row * area->top, (size_t)(row * area->height));
    return LEVIN_OK;
}

static levin_status decode(levin_bytes file, region *area, scratch *pixels, levin_error *error)
{
    errno = 0;
    WebPAnimDecoder *decoder = WebPAnimDecoderNew(&(WebPData){file.data, file.size}, NULL);
    const levin_status status = decoder ? read_frame(decoder, area, pixels, error) : fail(error);
    WebPAnimDecoderDelete(decoder);
    return status;
}

const image_format webp_format = {"WebP", read_header, decode};
