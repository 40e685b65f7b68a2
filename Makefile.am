ACLOCAL_AMFLAGS = -I build-aux/m4
AUTOMAKE_OPTIONS = nostdinc

# A built-in plugin uses whatever its release has, so an older Levin must refuse it.
AM_CPPFLAGS = -D_GNU_SOURCE -DLEVIN_TARGET_ABI_MINOR=LEVIN_ABI_MINOR \
	-I$(srcdir)/sdk/include -I$(srcdir) -Ibuild-aux
AM_CFLAGS = -std=gnu11 -pthread -fvisibility=hidden $(WARNINGS)
AM_CXXFLAGS = -std=gnu++17 -pthread -fvisibility=hidden $(WARNINGS)

# Every plugin is built as plugins/KIND_NAME.la, so that the built ones share a folder too.
plugindir = $(libdir)/levin/plugins
AS_PLUGIN = -module -avoid-version -shared -Wl,--as-needed
SUPPORT_LIBS = sdk/support/libsupport.la -lm

bin_PROGRAMS =
check_PROGRAMS =
noinst_PROGRAMS =
EXTRA_PROGRAMS =
lib_LTLIBRARIES =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
plugin_LTLIBRARIES =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = README.md LICENSE build-aux/install-packages build-aux/install-peers
UNIT_TESTS =
ALL_LOCAL =
CLEAN_LOCAL =
INSTALL_HOOKS =
UNINSTALL_HOOKS =

include sdk/Makefile.inc
include sdk/support/Makefile.inc
include core/config/Makefile.inc
include core/registry/Makefile.inc
include core/compiler/Makefile.inc
include core/launch/Makefile.inc
include core/distributed/Makefile.inc
include core/runtime/Makefile.inc
include core/data/Makefile.inc
include core/predict/Makefile.inc
include core/trainer/Makefile.inc
include core/checkpoint/Makefile.inc
include core/cli/Makefile.inc
include core/Makefile.inc
include plugins/common/Makefile.inc
include environments/Makefile.inc
include plugins/accelerators/cpu/Makefile.inc
include plugins/common/nvidia/Makefile.inc
include plugins/accelerators/cuda/Makefile.inc
include plugins/callbacks/Makefile.inc
include plugins/collectives/Makefile.inc
include plugins/data/Makefile.inc
include plugins/loggers/Makefile.inc
include plugins/models/Makefile.inc
include plugins/optimizers/Makefile.inc
include plugins/schedules/Makefile.inc
include plugins/stores/Makefile.inc
include plugins/strategies/Makefile.inc
include plugins/tokenizers/huggingface/jinja/Makefile.inc
include plugins/tokenizers/Makefile.inc
include plugins/hubs/Makefile.inc
include docs/Makefile.inc
include tests/Makefile.inc

all-local: $(ALL_LOCAL)
clean-local: $(CLEAN_LOCAL)
install-data-hook: $(INSTALL_HOOKS)
uninstall-hook: $(UNINSTALL_HOOKS)

# A tarball gets the generated script, so that it needs no autotools.
dist-hook:
	if test -f $(srcdir)/build-aux/configure; then \
	  rm -f $(distdir)/configure && cp $(srcdir)/build-aux/configure $(distdir)/configure; \
	fi
	find $(distdir) -name __pycache__ -prune -exec rm -rf {} +
