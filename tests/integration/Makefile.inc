EXTRA_DIST += tests/integration/registry/canary.c tests/integration/sdk/programs

include tests/integration/memory/Makefile.inc
include tests/integration/pt2/Makefile.inc
include tests/integration/models/Makefile.inc
include tests/integration/trainer/Makefile.inc
include tests/integration/chat/Makefile.inc
include tests/integration/manual/Makefile.inc
