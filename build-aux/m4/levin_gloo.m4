# LEVIN_GLOO looks for Gloo with its TCP transport, which needs a C++17 compiler.
AC_DEFUN([LEVIN_GLOO], [
  AC_ARG_WITH([gloo], [AS_HELP_STRING([--without-gloo], [do not build the gloo collective])],
              [], [with_gloo=auto])
  AS_IF([test "$with_gloo" != no], [
    AC_MSG_CHECKING([for Gloo])
    AC_LANG_PUSH([C++])
    levin_saved_cxxflags=$CXXFLAGS levin_saved_libs=$LIBS
    CXXFLAGS="-std=gnu++17 -pthread $CXXFLAGS" LIBS="-lgloo $LIBS"
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <gloo/alltoall.h>
                                      #include <gloo/transport/tcp/device.h>]],
                                    [[gloo::transport::tcp::CreateDevice({});]])],
                   [levin_gloo=yes], [levin_gloo=no])
    CXXFLAGS=$levin_saved_cxxflags LIBS=$levin_saved_libs
    AC_LANG_POP([C++])
    AC_MSG_RESULT([$levin_gloo])])

  AS_IF([test "$levin_gloo" = yes], [LEVIN_SUMMARY([gloo], [yes])],
        [test "$with_gloo" = no], [LEVIN_SUMMARY([gloo], [no (--without-gloo)])],
        [test "$with_gloo" = auto], [LEVIN_SUMMARY([gloo], [no (install libgloo-dev and g++)])],
        [AC_MSG_ERROR([--with-gloo, but Gloo does not link. On Debian or Ubuntu: apt-get install libgloo-dev g++])])
  AS_IF([test "$levin_gloo" != yes], [LEVIN_LEAVE_OUT([collective/gloo], [Gloo])])
  AM_CONDITIONAL([HAVE_GLOO], [test "$levin_gloo" = yes])])
