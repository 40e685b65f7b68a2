plugin_LTLIBRARIES += plugins/environment_local.la
plugins_environment_local_la_SOURCES = environments/local/local.c
plugins_environment_local_la_LDFLAGS = $(AS_PLUGIN)
plugins_environment_local_la_LIBADD = $(ENVIRONMENT_LIBS)

plugin_LTLIBRARIES += plugins/environment_horovod.la
plugins_environment_horovod_la_SOURCES = environments/horovod/horovod.c
plugins_environment_horovod_la_LDFLAGS = $(AS_PLUGIN)
plugins_environment_horovod_la_LIBADD = $(ENVIRONMENT_LIBS)

plugin_LTLIBRARIES += plugins/environment_kubeflow.la
plugins_environment_kubeflow_la_SOURCES = environments/kubeflow/kubeflow.c
plugins_environment_kubeflow_la_LDFLAGS = $(AS_PLUGIN)
plugins_environment_kubeflow_la_LIBADD = $(ENVIRONMENT_LIBS)

plugin_LTLIBRARIES += plugins/environment_lsf.la
plugins_environment_lsf_la_SOURCES = environments/lsf/lsf.c
plugins_environment_lsf_la_LDFLAGS = $(AS_PLUGIN)
plugins_environment_lsf_la_LIBADD = $(ENVIRONMENT_LIBS)

plugin_LTLIBRARIES += plugins/environment_mpi.la
plugins_environment_mpi_la_SOURCES = environments/mpi/mpi.c
plugins_environment_mpi_la_LDFLAGS = $(AS_PLUGIN)
plugins_environment_mpi_la_LIBADD = $(ENVIRONMENT_LIBS)

plugin_LTLIBRARIES += plugins/environment_slurm.la
plugins_environment_slurm_la_SOURCES = environments/slurm/slurm.c \
	environments/slurm/command.c environments/slurm/command.h \
	environments/slurm/lists.c environments/slurm/lists.h \
	environments/slurm/requeue.c environments/slurm/requeue.h
plugins_environment_slurm_la_LDFLAGS = $(AS_PLUGIN)
plugins_environment_slurm_la_LIBADD = $(ENVIRONMENT_LIBS)

plugin_LTLIBRARIES += plugins/environment_torchelastic.la
plugins_environment_torchelastic_la_SOURCES = environments/torchelastic/torchelastic.c
plugins_environment_torchelastic_la_LDFLAGS = $(AS_PLUGIN)
plugins_environment_torchelastic_la_LIBADD = $(ENVIRONMENT_LIBS)

plugin_LTLIBRARIES += plugins/environment_ray.la
plugins_environment_ray_la_SOURCES = environments/ray/ray.c
plugins_environment_ray_la_LDFLAGS = $(AS_PLUGIN)
plugins_environment_ray_la_LIBADD = $(ENVIRONMENT_LIBS)
