EXTRA_PROGRAMS += tests/bench/core_latency tests/bench/kernels
CLEANFILES += tests/bench/core_latency tests/bench/kernels
tests_bench_core_latency_SOURCES = tests/bench/core_latency.c
tests_bench_core_latency_CFLAGS = $(AM_CFLAGS) $(OPENMP_CFLAGS)
tests_bench_kernels_SOURCES = tests/bench/kernels.c plugins/accelerators/cpu/onednn.c $(CPU_HARNESS)
tests_bench_kernels_CFLAGS = $(AM_CFLAGS) $(OPENMP_CFLAGS)
tests_bench_kernels_LDADD = $(SUPPORT_LIBS) -ldnnl -ldl

EXTRA_PROGRAMS += tests/bench/rendezvous
CLEANFILES += tests/bench/rendezvous
tests_bench_rendezvous_SOURCES = tests/bench/rendezvous.c
tests_bench_rendezvous_LDADD = core/libcore.la

EXTRA_PROGRAMS += tests/bench/fill
CLEANFILES += tests/bench/fill
tests_bench_fill_SOURCES = tests/bench/fill.c tests/data/harness.c tests/data/harness.h
tests_bench_fill_LDADD = core/libcore.la

BENCHMARKS = tests/bench/core_latency tests/bench/kernels tests/bench/rendezvous
if HAVE_MPI
EXTRA_PROGRAMS += tests/bench/all_reduce
CLEANFILES += tests/bench/all_reduce
tests_bench_all_reduce_SOURCES = tests/bench/all_reduce.c $(GROUP_TEST_FILES)
tests_bench_all_reduce_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CFLAGS)
tests_bench_all_reduce_LDADD = core/libcore.la $(MPI_LIBS)
BENCHMARKS += tests/bench/all_reduce
endif

# PYTHON must have the peers; see docs/reference/performance.md.
bench: all
	$(MAKE) $(AM_MAKEFLAGS) $(BENCHMARKS)
	@LEVIN_BUILD='$(abs_builddir)' PYTHONPATH='$(abs_srcdir)/tests' PYTHONDONTWRITEBYTECODE=1 \
	  $(PYTHON) $(abs_srcdir)/tests/bench/run.py $(BENCH_FLAGS)

.PHONY: bench
