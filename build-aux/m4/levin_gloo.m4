AC_DEFUN([LEVIN_GLOO], [
  AC_ARG_WITH([gloo], [AS_HELP_STRING([--without-gloo], [do not build the gloo plugins])])
  AM_CONDITIONAL([HAVE_GLOO], [false])])
