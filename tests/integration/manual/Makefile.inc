check_PROGRAMS += tests/integration/manual/option_tables
tests_integration_manual_option_tables_SOURCES = tests/integration/manual/option_tables.c
tests_integration_manual_option_tables_LDADD = core/libcore.la

# `all` is a make of its own, so it must be over before anything that shares its files is built.
option-list: all
	$(MAKE) $(AM_MAKEFLAGS) tests/integration/manual/option_tables
	LEVIN_BUILD='$(abs_builddir)' PYTHONPATH=$(srcdir)/tests PYTHONDONTWRITEBYTECODE=1 \
	  $(PYTHON) $(srcdir)/tests/integration/manual/option_list.py
.PHONY: option-list
