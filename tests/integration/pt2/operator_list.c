/* Prints docs/reference/pytorch-operators.md from the pt2 plugin's tables. */
#include "plugins/models/pt2/operators/operators.h"

#include <stdlib.h>

enum { MAX_NAMES = 512, LINE_WIDTH = 100 };

static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

static void print_family(const operator_family *family)
{
    static char names[MAX_NAMES][48];
    size_t count = 0;
    for (size_t i = 0; i < family->count; i++) {
        int length = 0;
        for (const char *rest = family->rules[i].names;
             count < MAX_NAMES && sscanf(rest, "%47s%n", names[count], &length) == 1;
             rest += length)
            count++;
    }
    qsort(names, count, sizeof *names, compare_names);

    printf("\n## %s\n\n", family->title);
    for (size_t i = 0, column = 0; i < count; i++) {
        const int wraps = column + strlen(names[i]) + strlen(" ``,") > LINE_WIDTH;
        column = (wraps ? 0 : column) + (size_t)printf("%s`%s`%s",
                                                       wraps ? "\n"
                                                       : i   ? " "
                                                             : "",
                                                       names[i], i + 1 < count ? "," : "\n");
    }
}

int main(void)
{
    puts("# Operators of imported models\n\n"
         "<!-- `make operator-list` writes this page from the plugin's tables. -->\n\n"
         "A [`.pt2` model](../guides/pytorch.md) may use these ATen operators, named as in\n"
         "`print(torch.export.export(...))` after `torch.ops.aten`. Each includes its in-place\n"
         "form. A few [forms of them](../guides/pytorch.md#what-levin-refuses) are refused.");
    for (const operator_family *const *family = OPERATOR_FAMILIES; *family; family++)
        print_family(*family);
    return 0;
}
