# LEVIN_CUDA finds a CUDA toolkit with cuBLAS, cuDNN, NVRTC and NCCL. It needs no driver and no GPU.
AC_DEFUN([LEVIN_CUDA], [
  AC_ARG_WITH([cuda], [AS_HELP_STRING([--with-cuda@<:@=DIR@:>@],
    [build the GPU plugins with the toolkit in DIR @<:@default: if nvcc is found@:>@])],
    [], [with_cuda=auto])
  AC_ARG_WITH([cuda-architectures], [AS_HELP_STRING([--with-cuda-architectures=LIST],
    [compute capabilities to compile for; the last also runs on later cards @<:@default: 75,80,90@:>@])],
    [], [with_cuda_architectures=75,80,90])
  AC_ARG_VAR([NVCCFLAGS], [more flags for nvcc, such as -ccbin=g++-12])

  levin_cuda_lack=
  AS_CASE([$with_cuda],
    [no], [levin_cuda_lack=--without-cuda],
    [auto|yes], [AC_PATH_PROG([NVCC], [nvcc], [], [${CUDA_HOME:+$CUDA_HOME/bin:}$PATH:/usr/local/cuda/bin])],
    [NVCC=$with_cuda/bin/nvcc])
  AS_IF([test -z "$levin_cuda_lack" && ! test -x "$NVCC"],
        [levin_cuda_lack="install the CUDA toolkit, or name its folder with --with-cuda"])
  AS_IF([test -z "$levin_cuda_lack"], [_LEVIN_CUDA_TOOLKIT])

  AS_IF([test -z "$levin_cuda_lack"],
        [LEVIN_SUMMARY([cuda], [yes (from $levin_cuda_home, for compute capability $with_cuda_architectures)])],
        [test "$with_cuda" = no || test "$with_cuda" = auto], [LEVIN_SUMMARY([cuda], [no ($levin_cuda_lack)])],
        [AC_MSG_ERROR([--with-cuda was given, but cannot be met: $levin_cuda_lack])])
  AC_SUBST([CUDA_CPPFLAGS])
  AC_SUBST([CUDA_LDFLAGS])
  AC_SUBST([CUDA_GENCODE])
  AC_SUBST([CUDA_WARNINGS], [-Xptxas=--warn-on-spills])
  AS_IF([test "$enable_werror" = yes], [CUDA_WARNINGS="$CUDA_WARNINGS -Xptxas=--warning-as-error"])
  AC_SUBST([BIN2C])
  AS_IF([test -n "$levin_cuda_lack"],
        [LEVIN_LEAVE_OUT([accelerator/cuda accelerator/gpu collective/nccl callback/gpu_stats_monitor], [CUDA])])
  AM_CONDITIONAL([HAVE_CUDA], [test -z "$levin_cuda_lack"])])

AC_DEFUN([_LEVIN_CUDA_TOOLKIT], [
  levin_cuda_home=$(dirname "$(dirname "$NVCC")")
  test -f "$levin_cuda_home/include/cuda.h" || levin_cuda_home=$(dirname "$(dirname "$(readlink -f "$NVCC")")")
  levin_cuda_lib=$levin_cuda_home/lib64
  test -d "$levin_cuda_lib" || levin_cuda_lib=$levin_cuda_home/lib
  BIN2C=$levin_cuda_home/bin/bin2c
  # Naming /usr/include would upset the order of the compiler's own headers.
  test "$levin_cuda_home" = /usr || CUDA_CPPFLAGS="-isystem $levin_cuda_home/include"
  CUDA_LDFLAGS="-L$levin_cuda_lib -L$levin_cuda_lib/stubs"
  AC_DEFINE_UNQUOTED([LEVIN_CUDA_LIBDIR], ["$levin_cuda_lib"],
                     [Where NVIDIA's libraries are looked for after the loader's own folders.])
  for levin_architecture in $(echo "$with_cuda_architectures" | tr ',' ' '); do
    CUDA_GENCODE="$CUDA_GENCODE -gencode arch=compute_$levin_architecture,code=sm_$levin_architecture"
  done
  CUDA_GENCODE="$CUDA_GENCODE -gencode arch=compute_$levin_architecture,code=compute_$levin_architecture"

  levin_saved_cppflags=$CPPFLAGS
  CPPFLAGS="$CPPFLAGS $CUDA_CPPFLAGS"
  AC_CHECK_HEADER([nccl.h], [], [levin_cuda_lack="install NCCL"], [ ])
  AC_CHECK_HEADER([nvrtc.h], [], [levin_cuda_lack="install NVRTC"], [ ])
  AC_CHECK_HEADER([cudnn_graph.h], [], [levin_cuda_lack="install cuDNN 9"], [ ])
  AC_CHECK_HEADER([cublasLt.h], [], [levin_cuda_lack="install cuBLAS"], [ ])
  CPPFLAGS=$levin_saved_cppflags

  AC_MSG_CHECKING([whether nvcc works])
  echo '__global__ void kernel() {}' >conftest.cu
  AS_IF([$NVCC $NVCCFLAGS $CUDA_GENCODE -fatbin conftest.cu -o conftest.fatbin >&AS_MESSAGE_LOG_FD 2>&1 &&
         test -x "$BIN2C"],
        [AC_MSG_RESULT([yes])],
        [AC_MSG_RESULT([no])
         levin_cuda_lack="nvcc fails with this compiler or these architectures; see config.log"])
  rm -f conftest.cu conftest.fatbin])
