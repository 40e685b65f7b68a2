# What the cpu accelerator stands on. GCC brings its OpenMP with it; Clang's is a package.
AC_DEFUN([LEVIN_CPU], [
  AC_REQUIRE([AC_CANONICAL_HOST])
  LEVIN_NEED([dnnl.h], [dnnl], [dnnl_sgemm], [libdnnl-dev])
  AC_OPENMP
  AS_IF([test "$ac_cv_prog_c_openmp" = unsupported], [levin_missing="$levin_missing libomp-dev"])
  AM_CONDITIONAL([X86_64], [test "$host_cpu" = x86_64])])
