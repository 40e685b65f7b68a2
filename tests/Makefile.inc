UNIT_LIBS = core/libcore.la $(CRITERION_LIBS)
check_PROGRAMS += $(UNIT_TESTS)
EXTRA_DIST += tests/conftest.py tests/pytest.ini tests/support tests/integration tests/reference \
	tests/release tests/registry tests/sdk

PYTEST = LEVIN_BUILD='$(abs_builddir)' PYTHONDONTWRITEBYTECODE=1 CC='$(CC)' CXX='$(CXX)' \
	LEVIN_SANITIZERS='$(SANITIZERS)' \
	$(PYTHON) -m pytest -q $(PYTEST_FLAGS) $(srcdir)/tests

# `all` is a make of its own, so it must be over before anything that shares its files is built.
check-programs: all
	$(MAKE) $(AM_MAKEFLAGS) $(check_PROGRAMS) $(check_LTLIBRARIES)

check-local: $(check_PROGRAMS) $(check_LTLIBRARIES)
	@for unit in $(UNIT_TESTS); do \
	  echo "$$unit"; LEVIN_BUILD='$(abs_builddir)' ./$$unit || exit 1; \
	done
	$(PYTEST) -m 'not (peers or cluster or release)'

# Against live PyTorch and real launchers. PYTHON must have the peers; see docs/development.md.
check-live: check-programs
	$(PYTEST) -m '(peers or cluster) and not release'

check-release: check-programs
	$(PYTEST) -m release

.PHONY: check-programs check-live check-release
