EXTRA_DIST += plugins/common/plugin.h

noinst_LTLIBRARIES += plugins/common/libloop_nest.la
plugins_common_libloop_nest_la_SOURCES = plugins/common/loop_nest.c plugins/common/loop_nest.h

noinst_LTLIBRARIES += plugins/common/libmonitor.la
plugins_common_libmonitor_la_SOURCES = plugins/common/monitor.c plugins/common/monitor.h

noinst_LTLIBRARIES += plugins/common/libvariables.la
plugins_common_libvariables_la_SOURCES = plugins/common/variables.c plugins/common/variables.h
ENVIRONMENT_LIBS = plugins/common/libvariables.la $(SUPPORT_LIBS)

if HAVE_MPI
# Each plugin names MPI_LIBS itself: through this library, libtool would drop a run path in them.
noinst_LTLIBRARIES += plugins/common/libmpi_runtime.la
plugins_common_libmpi_runtime_la_SOURCES = plugins/common/mpi_runtime.c plugins/common/mpi_runtime.h
plugins_common_libmpi_runtime_la_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CFLAGS)
endif
