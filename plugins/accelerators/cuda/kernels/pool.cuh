/* Max and average pooling of channels-last images, as matrices with a row for each pixel. A thread
 * has one pack of channels of one pixel of its result. */
#pragma once

#include "packs.cuh"

struct pixel_place {
    int64_t sample, row;
    int column, left, y, x;
};

template <typename Body>
DEVICE void for_each_pixel_pack(const pool_arguments &a, int height, int width, Body body)
{
    const int64_t packs = (a.channels + PACK - 1) / PACK;
    for_each_index(a.samples * height * width * packs, [&](int64_t index) {
        const int64_t row = divide(index, packs), line = divide(row, width);
        const int64_t sample = divide(line, height);
        const int column = (int)(index - row * packs) * PACK;
        body(pixel_place{sample, row, column, a.channels - column, (int)(line - sample * height),
                         (int)(row - line * width)});
    });
}

/* y = the window's sum over size^2; or its maximum, and that one's place in the window. */
KERNEL(pool_forward, pool)
{
    for_each_pixel_pack(a, a.pooled_height, a.pooled_width, [&](const pixel_place &at) {
        const int top = at.y * a.stride - a.padding, left = at.x * a.stride - a.padding;
        pack result = {}, places = {};
        bool is_first = true;
        for (int y = top < 0 ? 0 : top; y < minimum(top + a.size, a.height); y++)
            for (int x = left < 0 ? 0 : left; x < minimum(left + a.size, a.width); x++) {
                const pack next = load_pack(a.image, (at.sample * a.height + y) * a.width + x,
                                            at.column, at.left);
                EACH_OF_PACK(i)
                {
                    const float value = next.at[i];
                    const bool wins = is_first || value > result.at[i] || value != value;
                    result.at[i] = !a.maximum ? result.at[i] + value : wins ? value : result.at[i];
                    places.at[i] = wins ? (float)((y - top) * a.size + x - left) : places.at[i];
                }
                is_first = false;
            }
        if (!a.maximum)
            EACH_OF_PACK(i)
        result.at[i] /= (float)a.size * (float)a.size;
        store_pack(a.pooled, at.row, at.column, at.left, result);
        store_pack(a.places, at.row, at.column, at.left, places);
    });
}

DEVICE int first_window(const pool_arguments &a, int position)
{
    return position + a.padding < a.size ? 0 : (position + a.padding - a.size) / a.stride + 1;
}

/* Each input gathers from the windows that cover it, so no two threads write one place. */
KERNEL(pool_backward, pool)
{
    for_each_pixel_pack(a, a.height, a.width, [&](const pixel_place &at) {
        const int down = at.y + a.padding, across = at.x + a.padding;
        const int last_y = minimum(down / a.stride, a.pooled_height - 1);
        const int last_x = minimum(across / a.stride, a.pooled_width - 1);
        pack sum = {};
        for (int y = first_window(a, at.y); y <= last_y; y++)
            for (int x = first_window(a, at.x); x <= last_x; x++) {
                const int64_t window = (at.sample * a.pooled_height + y) * a.pooled_width + x;
                const raw_pack raw = fetch(a.pooled, window, at.column, at.left);
                const pack places = load_pack(a.places, window, at.column, at.left);
                const pack dy = widen(raw, a.pooled.bf16);
                const float place = (float)((down - y * a.stride) * a.size + across - x * a.stride);
                EACH_OF_PACK(i)
                sum.at[i] += !a.maximum || places.at[i] == place ? dy.at[i] : 0;
            }
        if (!a.maximum)
            EACH_OF_PACK(i)
        sum.at[i] /= (float)a.size * (float)a.size;
        store_pack(a.image, at.row, at.column, at.left, sum, a.accumulate);
    });
}
