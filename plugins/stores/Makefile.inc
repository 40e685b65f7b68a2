plugin_LTLIBRARIES += plugins/store_tcp.la
plugins_store_tcp_la_SOURCES = \
	plugins/stores/tcp/frames.c plugins/stores/tcp/frames.h \
	plugins/stores/tcp/server.c plugins/stores/tcp/server.h \
	plugins/stores/tcp/tcp.c
plugins_store_tcp_la_LDFLAGS = $(AS_PLUGIN)
plugins_store_tcp_la_LIBADD = $(SUPPORT_LIBS)

if HAVE_MPI
plugin_LTLIBRARIES += plugins/store_mpi.la
plugins_store_mpi_la_SOURCES = plugins/stores/mpi/mpi.c
plugins_store_mpi_la_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CFLAGS)
plugins_store_mpi_la_LDFLAGS = $(AS_PLUGIN)
plugins_store_mpi_la_LIBADD = plugins/common/libmpi_runtime.la $(SUPPORT_LIBS) $(MPI_LIBS)
endif

plugin_LTLIBRARIES += plugins/store_horovod.la
plugins_store_horovod_la_SOURCES = plugins/stores/horovod/horovod.c
plugins_store_horovod_la_LDFLAGS = $(AS_PLUGIN)
plugins_store_horovod_la_LIBADD = $(ENVIRONMENT_LIBS)
