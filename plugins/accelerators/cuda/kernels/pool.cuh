/* Max and average pooling of channels-last images. A thread has one element of its result. */
#pragma once

#include "common.cuh"

struct place {
    int64_t sample;
    int y, x, channel;
};

DEVICE place place_of(int64_t index, int height, int width, int channels)
{
    const int64_t pixel = divide(index, channels), line = divide(pixel, width);
    const int64_t sample = divide(line, height);
    return {sample, (int)(line - sample * height), (int)(pixel - line * width),
            (int)(index - pixel * channels)};
}

KERNEL(pool_forward, pool)
{
    for_each_index(a.count, [&](int64_t index) {
        const place at = place_of(index, a.pooled_height, a.pooled_width, a.channels);
        const float *image = a.from + at.sample * a.height * a.width * a.channels + at.channel;
        const int top = at.y * a.stride - a.padding, left = at.x * a.stride - a.padding;
        float sum = 0, best = 0;
        int winner = -1;
        for (int y = top < 0 ? 0 : top; y < least(top + a.size, a.height); y++)
            for (int x = left < 0 ? 0 : left; x < least(left + a.size, a.width); x++) {
                const float value = image[(int64_t)(y * a.width + x) * a.channels];
                sum += value;
                if (winner < 0 || value > best || value != value) {
                    best = value;
                    winner = y * a.width + x;
                }
            }
        a.to[index] = a.maximum ? best : sum / (float)(a.size * a.size);
        if (a.winners)
            a.winners[index] = winner;
    });
}

DEVICE int first_window(const pool_arguments &a, int position)
{
    return position + a.padding < a.size ? 0 : (position + a.padding - a.size) / a.stride + 1;
}

/* Each input gathers from the windows that cover it, so no two threads write one place. */
KERNEL(pool_backward, pool)
{
    for_each_index(a.count, [&](int64_t index) {
        const place at = place_of(index, a.height, a.width, a.channels);
        const int last_y = least((at.y + a.padding) / a.stride, a.pooled_height - 1);
        const int last_x = least((at.x + a.padding) / a.stride, a.pooled_width - 1);
        float sum = 0;
        for (int y = first_window(a, at.y); y <= last_y; y++)
            for (int x = first_window(a, at.x); x <= last_x; x++) {
                const int64_t window =
                    ((at.sample * a.pooled_height + y) * a.pooled_width + x) * a.channels +
                    at.channel;
                if (!a.maximum || a.winners[window] == at.y * a.width + at.x)
                    sum += a.from[window];
            }
        if (!a.maximum)
            sum /= (float)(a.size * a.size);
        a.to[index] = a.accumulate ? a.to[index] + sum : sum;
    });
}
