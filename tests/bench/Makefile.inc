EXTRA_PROGRAMS += tests/bench/kernels
CLEANFILES += tests/bench/kernels
tests_bench_kernels_SOURCES = tests/bench/kernels.c $(CPU_HARNESS)
tests_bench_kernels_CFLAGS = $(AM_CFLAGS) $(OPENMP_CFLAGS)
tests_bench_kernels_LDADD = -ldnnl -ldl
