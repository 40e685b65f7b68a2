AC_DEFUN([LEVIN_CUDA], [
  AC_ARG_WITH([cuda], [AS_HELP_STRING([--without-cuda], [do not build the cuda plugins])])
  AM_CONDITIONAL([HAVE_CUDA], [false])])
