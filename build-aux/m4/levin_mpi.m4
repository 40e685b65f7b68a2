AC_DEFUN([LEVIN_MPI], [
  AC_ARG_WITH([mpi], [AS_HELP_STRING([--without-mpi], [do not build the mpi plugins])])
  AM_CONDITIONAL([HAVE_MPI], [false])])
