/* Max and average pooling of channels-last images. A thread has one element of its result. */
#pragma once

#include "common.cuh"

struct nhwc_index {
    int64_t sample;
    int y, x, channel;
};

DEVICE nhwc_index nhwc_of(int64_t index, int height, int width, int channels)
{
    const int64_t pixel = divide(index, channels), line = divide(pixel, width);
    const int64_t sample = divide(line, height);
    return {sample, (int)(line - sample * height), (int)(pixel - line * width),
            (int)(index - pixel * channels)};
}

/* y = the window's maximum, or its sum over size^2. */
KERNEL(pool_forward, pool)
{
    for_each_index(a.count, [&](int64_t index) {
        const nhwc_index at = nhwc_of(index, a.pooled_height, a.pooled_width, a.channels);
        const float *image = a.from + at.sample * a.height * a.width * a.channels + at.channel;
        const int top = at.y * a.stride - a.padding, left = at.x * a.stride - a.padding;
        float sum = 0, best = 0;
        int argmax_at = -1;
        for (int y = top < 0 ? 0 : top; y < minimum(top + a.size, a.height); y++)
            for (int x = left < 0 ? 0 : left; x < minimum(left + a.size, a.width); x++) {
                const float value = image[(int64_t)(y * a.width + x) * a.channels];
                sum += value;
                if (argmax_at < 0 || value > best || value != value) {
                    best = value;
                    argmax_at = y * a.width + x;
                }
            }
        a.to[index] = a.maximum ? best : sum / (float)(a.size * a.size);
        if (a.argmax)
            a.argmax[index] = argmax_at;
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
        const nhwc_index at = nhwc_of(index, a.height, a.width, a.channels);
        const int last_y = minimum((at.y + a.padding) / a.stride, a.pooled_height - 1);
        const int last_x = minimum((at.x + a.padding) / a.stride, a.pooled_width - 1);
        float sum = 0;
        for (int y = first_window(a, at.y); y <= last_y; y++)
            for (int x = first_window(a, at.x); x <= last_x; x++) {
                const int64_t window =
                    ((at.sample * a.pooled_height + y) * a.pooled_width + x) * a.channels +
                    at.channel;
                if (!a.maximum || a.argmax[window] == at.y * a.width + at.x)
                    sum += a.from[window];
            }
        if (!a.maximum)
            sum /= (float)(a.size * a.size);
        a.to[index] = a.accumulate ? a.to[index] + sum : sum;
    });
}
