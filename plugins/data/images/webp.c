/* WebP, through libwebp. An animation gives its first frame. */
#include "plugins/data/images/format.h"
#include "sdk/support/buffer.h"
#include "sdk/support/integers.h"

#include <errno.h>
#include <stdbool.h>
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

/* The library cuts at even positions, and interpolates chroma from the pixels beyond. */
static region with_margin(region area, const WebPIterator *frame)
{
    enum { MARGIN = 2 };
    const int64_t left = max_i64(0, area.left - MARGIN) / 2 * 2;
    const int64_t top = max_i64(0, area.top - MARGIN) / 2 * 2;
    return (region){left, top, min_i64(frame->width, area.left + area.width + MARGIN) - left,
                    min_i64(frame->height, area.top + area.height + MARGIN) - top};
}

/* A frame that is smaller than the canvas is decoded whole, onto black. */
static levin_status read_frame(const WebPIterator *frame, region canvas, region *area,
                               scratch *pixels, levin_error *error)
{
    const bool crops = frame->width == canvas.width && frame->height == canvas.height;
    *area = crops ? with_margin(*area, frame) : canvas;
    const int64_t stride = area->width * PIXEL_BYTES, size = stride * area->height;
    const int64_t offset = frame->y_offset * stride + frame->x_offset * PIXEL_BYTES;
    uint8_t *rows = scratch_reserve(pixels, size);
    if (!rows)
        return out_of_memory(error);
    if (!crops)
        memset(rows, 0, (size_t)size);
    WebPDecoderConfig config = {
        .output = {MODE_RGBA, .is_external_memory = 1,
                   .u.RGBA = {rows + offset, (int)stride, (size_t)(size - offset)}},
        .options = {.use_cropping = crops,
                    .crop_left = (int)area->left,
                    .crop_top = (int)area->top,
                    .crop_width = (int)area->width,
                    .crop_height = (int)area->height}};
    return WebPDecode(frame->fragment.bytes, frame->fragment.size, &config) == VP8_STATUS_OK
               ? LEVIN_OK
               : fail(error);
}

static levin_status decode(levin_bytes file, region *area, scratch *pixels, levin_error *error)
{
    errno = 0;
    WebPDemuxer *container = WebPDemux(&(WebPData){file.data, file.size});
    const region canvas = {0, 0, WebPDemuxGetI(container, WEBP_FF_CANVAS_WIDTH),
                           WebPDemuxGetI(container, WEBP_FF_CANVAS_HEIGHT)};
    WebPIterator frame = {0};
    const levin_status status = container && WebPDemuxGetFrame(container, 1, &frame)
                                    ? read_frame(&frame, canvas, area, pixels, error)
                                    : fail(error);
    WebPDemuxReleaseIterator(&frame);
    WebPDemuxDelete(container);
    return status;
}

const image_format webp_format = {"WebP", read_header, decode};
