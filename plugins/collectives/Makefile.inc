noinst_LTLIBRARIES += plugins/collectives/common/libsums.la
plugins_collectives_common_libsums_la_SOURCES = \
	plugins/collectives/common/receive_buffer.c plugins/collectives/common/receive_buffer.h \
	plugins/collectives/common/sum.c plugins/collectives/common/sum.h

plugin_LTLIBRARIES += plugins/collective_shm.la
plugins_collective_shm_la_SOURCES = \
	plugins/collectives/shm/exchange.c \
	plugins/collectives/shm/segment.c plugins/collectives/shm/segment.h \
	plugins/collectives/shm/shm.c \
	plugins/collectives/shm/communicator.c plugins/collectives/shm/communicator.h
plugins_collective_shm_la_LDFLAGS = $(AS_PLUGIN)
plugins_collective_shm_la_LIBADD = plugins/collectives/common/libsums.la

if HAVE_MPI
plugin_LTLIBRARIES += plugins/collective_mpi.la
plugins_collective_mpi_la_SOURCES = plugins/collectives/mpi/mpi.c
plugins_collective_mpi_la_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CFLAGS)
plugins_collective_mpi_la_LDFLAGS = $(AS_PLUGIN)
plugins_collective_mpi_la_LIBADD = plugins/common/libmpi_runtime.la \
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
