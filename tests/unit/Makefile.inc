UNIT_LIBS = core/libcore.la $(CRITERION_LIBS)
check_PROGRAMS += $(UNIT_TESTS)

include tests/unit/distributed/Makefile.inc
include tests/unit/cpu/Makefile.inc
include tests/unit/gpu/Makefile.inc
include tests/unit/compiler/Makefile.inc
include tests/unit/launch/Makefile.inc
include tests/unit/registry/Makefile.inc
include tests/unit/strategies/Makefile.inc
include tests/unit/trainer/Makefile.inc
