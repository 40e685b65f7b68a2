check_PROGRAMS += tests/data/dump
tests_data_dump_SOURCES = tests/data/dump.c tests/data/rig.c tests/data/rig.h
tests_data_dump_LDADD = core/libcore.la
