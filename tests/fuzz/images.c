/* The input is an image file. Its size picks the transform, and keys the random crop. */
#include "plugins/data/images/transform.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    enum { SIDE = 5 };
    const transform settings = {.channels = size % 5 ? COLOURS : 1,
                                .size = SIDE,
                                .max_pixels = 1 << 16,
                                .crop_pct = 0.875,
                                .crop_scale = 0.08,
                                .filter = size % 3 ? FILTER_BICUBIC : FILTER_BILINEAR};
    const char *path = fuzz_file("image", data, size);
    transform_state state = {0};
    float input[COLOURS * SIDE * SIDE];
    levin_error error = {""};
    image *source = &state.source;
    pixel_view view;
    const int is_whole =
        fuzz_accepted(image_open(source, path, settings.max_pixels, &error), &error) &&
        fuzz_accepted(
            image_decode(source, (region){0, 0, source->width, source->height}, &view, &error),
            &error);
    const levin_status status =
        transform_apply(&settings, &state, path, size % 4, size, input, &error);
    /* What --data.skip-broken keeps must not fail for some crop. */
    REQUIRE(fuzz_accepted(status, &error) || !is_whole);
    transform_state_free(&state);
    return 0;
}
