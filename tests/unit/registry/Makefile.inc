UNIT_TESTS += tests/unit/registry_test
tests_unit_registry_test_SOURCES = tests/unit/registry/tables.c tests/unit/registry/values.c
tests_unit_registry_test_LDADD = $(UNIT_LIBS)
