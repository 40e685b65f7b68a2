check_PROGRAMS += tests/data/dump
tests_data_dump_SOURCES = tests/data/dump.c tests/data/harness.c tests/data/harness.h
tests_data_dump_LDADD = core/libcore.la
