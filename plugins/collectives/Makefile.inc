noinst_LTLIBRARIES += plugins/collectives/common/libsums.la
plugins_collectives_common_libsums_la_SOURCES = \
	plugins/collectives/common/inbox.c plugins/collectives/common/inbox.h \
	plugins/collectives/common/sum.c plugins/collectives/common/sum.h

plugin_LTLIBRARIES += plugins/collective_shm.la
plugins_collective_shm_la_SOURCES = \
	plugins/collectives/shm/exchange.c \
	plugins/collectives/shm/segment.c plugins/collectives/shm/segment.h \
	plugins/collectives/shm/shm.c \
	plugins/collectives/shm/team.c plugins/collectives/shm/team.h
plugins_collective_shm_la_LDFLAGS = $(AS_PLUGIN)
plugins_collective_shm_la_LIBADD = plugins/collectives/common/libsums.la

if HAVE_MPI
# Each plugin names MPI_LIBS itself: through this library, libtool would drop a run path in them.
noinst_LTLIBRARIES += plugins/collectives/mpi/libruntime.la
plugins_collectives_mpi_libruntime_la_SOURCES = \
	plugins/collectives/mpi/runtime.c plugins/collectives/mpi/runtime.h
plugins_collectives_mpi_libruntime_la_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CFLAGS)

plugin_LTLIBRARIES += plugins/collective_mpi.la
plugins_collective_mpi_la_SOURCES = plugins/collectives/mpi/mpi.c
plugins_collective_mpi_la_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CFLAGS)
plugins_collective_mpi_la_LDFLAGS = $(AS_PLUGIN)
plugins_collective_mpi_la_LIBADD = plugins/collectives/mpi/libruntime.la \
	plugins/collectives/common/libsums.la $(MPI_LIBS)
endif

if HAVE_GLOO
plugin_LTLIBRARIES += plugins/collective_gloo.la
plugins_collective_gloo_la_SOURCES = plugins/collectives/gloo/gloo.cpp
# Templates of the C++ library would be exported despite -fvisibility.
plugins_collective_gloo_la_LDFLAGS = $(AS_PLUGIN) \
	-Wl,--version-script=$(srcdir)/plugins/collectives/gloo/exports.map
plugins_collective_gloo_la_LIBADD = plugins/collectives/common/libsums.la -lgloo
endif
EXTRA_DIST += plugins/collectives/gloo/exports.map
