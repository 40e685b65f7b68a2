# What the cpu accelerator stands on.
AC_DEFUN([LEVIN_CPU], [
  LEVIN_NEED([dnnl.h], [dnnl], [dnnl_sgemm], [libdnnl-dev])
  AC_OPENMP])
