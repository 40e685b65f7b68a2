include tests/unit/Makefile.inc
include tests/integration/Makefile.inc
include tests/ops/Makefile.inc
include tests/data/Makefile.inc
include tests/tokenizers/Makefile.inc
include tests/compat/Makefile.inc
include tests/cluster/Makefile.inc
include tests/gpu/Makefile.inc
include tests/fuzz/Makefile.inc
include tests/bench/Makefile.inc

# Python files need no listing in their folder's Makefile.inc.
EXTRA_DIST += $(shell find $(srcdir)/tests -name '*.py') tests/pytest.ini tests/reference/fixtures

# Up to GCC 13, LeakSanitizer may misjudge where a loaded library's thread-local storage is, and crash.
PYTEST = LEVIN_BUILD='$(abs_builddir)' PYTHONDONTWRITEBYTECODE=1 CC='$(CC)' CXX='$(CXX)' \
	LEVIN_SANITIZERS='$(SANITIZERS)' LSAN_OPTIONS=intercept_tls_get_addr=0 \
	$(PYTHON) -m pytest -q $(srcdir)/tests
# Two processes where pytest-xdist is installed. PYTEST_FLAGS=-n0 gives one.
PYTEST_PARALLEL = $(PYTEST) \
	$$($(PYTHON) -c 'import xdist; print("-n2 --dist=loadgroup")' 2>/dev/null)

# `all` is a make of its own, so it must be over before anything that shares its files is built.
check-programs: all
	$(MAKE) $(AM_MAKEFLAGS) $(check_PROGRAMS) $(check_LTLIBRARIES)

check-local: $(check_PROGRAMS) $(check_LTLIBRARIES)
	@for unit in $(UNIT_TESTS); do \
	  echo "$$unit"; LEVIN_BUILD='$(abs_builddir)' ./$$unit || exit 1; \
	done
	$(PYTEST_PARALLEL) -m 'not (peers or cluster or exhaustive or release)' $(PYTEST_FLAGS)

# Against live PyTorch and real launchers. PYTHON must have the peers; see docs/internals/development.md.
check-live: check-programs
	$(PYTEST_PARALLEL) -m '(peers or cluster) and not release' $(PYTEST_FLAGS)

check-release: check-programs
	$(PYTEST) -m 'release or exhaustive' $(PYTEST_FLAGS)

.PHONY: check-programs check-live check-release
