#include "core/compiler/passes/passes.h"

void pass_patterns(compilation *self)
{
    (void)self;
}
