# LEVIN_MPI finds an MPI through pkg-config, or takes MPI_CFLAGS and MPI_LIBS as given.
AC_DEFUN([LEVIN_MPI], [
  AC_ARG_WITH([mpi], [AS_HELP_STRING([--with-mpi@<:@=NAME@:>@],
    [build the mpi plugins with openmpi, mpich, or another pkg-config name @<:@default: the first found@:>@])],
    [], [with_mpi=auto])
  AS_CASE([$with_mpi],
    [no], [levin_mpi_names=],
    [auto|yes], [levin_mpi_names="mpi-c ompi-c mpich"],
    [openmpi], [levin_mpi_names=ompi-c],
    [levin_mpi_names=$with_mpi])
  levin_mpi=
  AS_IF([test "$with_mpi" != no && test -n "$MPI_LIBS"], [levin_mpi=MPI_LIBS], [
    for levin_name in $levin_mpi_names; do
      PKG_CHECK_EXISTS([$levin_name], [
        levin_mpi=$levin_name
        MPI_CFLAGS=$($PKG_CONFIG --cflags $levin_name)
        MPI_LIBS=$($PKG_CONFIG --libs $levin_name)
        break])
    done])
  AC_ARG_VAR([MPI_CFLAGS], [compiler flags for an MPI that pkg-config does not know])
  AC_ARG_VAR([MPI_LIBS], [linker flags for it])

  AS_IF([test -n "$levin_mpi"], [
    AC_MSG_CHECKING([whether MPI from $levin_mpi links])
    levin_saved_cppflags=$CPPFLAGS levin_saved_libs=$LIBS
    CPPFLAGS="$CPPFLAGS $MPI_CFLAGS" LIBS="$MPI_LIBS $LIBS"
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <mpi.h>]],
                                    [[MPI_Request r; return MPI_Ibarrier(MPI_COMM_WORLD, &r);]])],
                   [AC_MSG_RESULT([yes])], [AC_MSG_RESULT([no]); levin_mpi=])
    CPPFLAGS=$levin_saved_cppflags LIBS=$levin_saved_libs])

  AS_IF([test -n "$levin_mpi"], [LEVIN_SUMMARY([mpi], [yes (from $levin_mpi)])],
        [test "$with_mpi" = no], [LEVIN_SUMMARY([mpi], [no (--without-mpi)])],
        [test "$with_mpi" = auto], [LEVIN_SUMMARY([mpi], [no (install libopenmpi-dev or libmpich-dev)])],
        [AC_MSG_ERROR([--with-mpi=$with_mpi, but no such MPI links. On Debian or Ubuntu: apt-get install libopenmpi-dev (or libmpich-dev)])])
  AS_IF([test -z "$levin_mpi"], [LEVIN_LEAVE_OUT([collective/mpi store/mpi], [MPI])])
  AM_CONDITIONAL([HAVE_MPI], [test -n "$levin_mpi"])])
