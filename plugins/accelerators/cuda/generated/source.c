/* A generated kernel's text: the macros of its variant, the prelude, and its template. */
#include "generated.h"

#include <stdlib.h>

extern const unsigned char text_of_prelude[], text_of_fault[];

const char *type_name(int32_t type)
{
    static const char *const names[] = {
        [LEVIN_F32] = "f32",   [LEVIN_F64] = "f64",        [LEVIN_I32] = "i32",
        [LEVIN_U8] = "u8",     [LEVIN_I64] = "i64",        [LEVIN_BOOL] = "boolean",
        [LEVIN_BF16] = "bf16", [TYPE_PARTIAL] = "partial", [TYPE_SORT_ITEM] = "sort_item"};
    return names[type];
}

char *source_write(const kernel_variant *variant)
{
    const kernel_template *template = variant->template;
    char *text = NULL;
    size_t size = 0;
    FILE *source = open_memstream(&text, &size);
    if (!source)
        return NULL;
    (void)fprintf(source,
                  "#define VIEWS %d\n#define SCALARS %d\n#define AXES %d\n#define WIDTH %d\n"
                  "#define WIDE %d\n#define BLOCK %d\n",
                  variant->views, variant->scalars, variant->axes, variant->width, variant->wide,
                  BLOCK);
    for (int view = 0; view < variant->views; view++)
        if (variant->types[view])
            (void)fprintf(source, "#define TYPE_%d %s\n", view, type_name(variant->types[view]));
    for (int i = 0; i < MAX_OPTIONS && template->options[i]; i++)
        (void)fprintf(source, "#define %s %d\n", template->options[i], variant->options[i]);
    if (template->define)
        template->define(source, variant);
    (void)fprintf(source, "\n%s\n%s\n%s", text_of_prelude, text_of_fault, template->text);
    const int failed = ferror(source);
    if (fclose(source) == 0 && !failed)
        return text;
    free(text);
    return NULL;
}
