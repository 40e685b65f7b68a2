EXTRA_DIST += tests/compat/1.0 tests/compat/1.1 tests/compat/format-1
