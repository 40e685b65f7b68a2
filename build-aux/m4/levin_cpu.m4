# What the cpu accelerator stands on. GCC brings its OpenMP with it; Clang's is a package.
AC_DEFUN([LEVIN_CPU], [
  AC_REQUIRE([AC_CANONICAL_HOST])
  LEVIN_NEED([oneDNN 2 or later], [dnnl.h], [dnnl], [dnnl_engine_create], [DNNL_VERSION_MAJOR >= 2],
             [libdnnl-dev], [onednn])
  AC_OPENMP
  AS_IF([test "$ac_cv_prog_c_openmp" = unsupported], [LEVIN_MISSING([OpenMP], [libomp-dev], [llvm-openmp])])
  AM_CONDITIONAL([X86_64], [test "$host_cpu" = x86_64])])
