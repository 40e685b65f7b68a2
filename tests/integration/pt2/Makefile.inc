if HAVE_LIBZIP
check_PROGRAMS += tests/integration/pt2/operator_list
tests_integration_pt2_operator_list_SOURCES = tests/integration/pt2/operator_list.c
tests_integration_pt2_operator_list_LDADD = plugins/models/pt2/libpt2.la

operator-list: tests/integration/pt2/operator_list
	$< >$(srcdir)/docs/reference/pytorch-operators.md
endif
.PHONY: operator-list
