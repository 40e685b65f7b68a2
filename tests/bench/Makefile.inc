EXTRA_PROGRAMS += tests/bench/handoff tests/bench/kernels
CLEANFILES += tests/bench/handoff tests/bench/kernels
tests_bench_handoff_SOURCES = tests/bench/handoff.c
tests_bench_handoff_CFLAGS = $(AM_CFLAGS) $(OPENMP_CFLAGS)
tests_bench_kernels_SOURCES = tests/bench/kernels.c $(CPU_HARNESS)
tests_bench_kernels_CFLAGS = $(AM_CFLAGS) $(OPENMP_CFLAGS)
tests_bench_kernels_LDADD = -ldnnl -ldl

EXTRA_DIST += tests/bench/contenders.py tests/bench/peer.py tests/bench/readers.py \
	tests/bench/run.py tests/bench/workloads.py

BENCHMARKS = tests/bench/handoff tests/bench/kernels tests/bench/rendezvous
if HAVE_MPI
BENCHMARKS += tests/bench/all_reduce
endif

# PYTHON must have the peers; see docs/performance.md.
bench: all
	$(MAKE) $(AM_MAKEFLAGS) $(BENCHMARKS)
	@LEVIN_BUILD='$(abs_builddir)' PYTHONPATH='$(abs_srcdir)/tests' PYTHONDONTWRITEBYTECODE=1 \
	  $(PYTHON) $(abs_srcdir)/tests/bench/run.py $(BENCH_FLAGS)

.PHONY: bench
