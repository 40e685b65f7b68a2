EXTRA_DIST += tests/compat/1.0 tests/compat/format-1
