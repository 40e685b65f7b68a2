# _LEVIN_LIBRARY(TITLE, HEADER, LIBRARY, FUNCTION, VERSION-TEST, IF-FOUND, IF-NOT) links a program
# that uses the function. VERSION-TEST is an expression for #if, or empty.
AC_DEFUN([_LEVIN_LIBRARY], [
  AC_MSG_CHECKING([for $1])
  levin_saved_libs=$LIBS
  LIBS="-l$3 $LIBS"
  AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <stdio.h>
                                    #include <$2>
                                    #if !(]m4_default([$5], [1])[)
                                    #error This version is too old.
                                    #endif]],
                                  [[void (*volatile used)(void) = (void (*)(void))$4; return !used;]])],
                 [AC_MSG_RESULT([yes]); $6], [AC_MSG_RESULT([no]); $7])
  LIBS=$levin_saved_libs])

# LEVIN_NEED(TITLE, HEADER, LIBRARY, FUNCTION, VERSION-TEST, DEBIAN-PACKAGE, CONDA-PACKAGE) checks a
# library that is required.
AC_DEFUN([LEVIN_NEED], [_LEVIN_LIBRARY([$1], [$2], [$3], [$4], [$5], [:], [LEVIN_MISSING([$1], [$6], [$7])])])

# LEVIN_MISSING(TITLE, DEBIAN-PACKAGE, CONDA-PACKAGE) notes something required for LEVIN_NEED_REPORT.
AC_DEFUN([LEVIN_MISSING], [
  levin_missing="${levin_missing:+$levin_missing, }$1"
  levin_debian="$levin_debian $2" levin_conda="$levin_conda $3"])

# LEVIN_NEED_REPORT stops, naming all that is missing at once.
AC_DEFUN([LEVIN_NEED_REPORT], [
  AS_IF([test -n "$levin_missing"], [AC_MSG_ERROR([missing or too old: $levin_missing.
On Debian or Ubuntu: apt-get install$levin_debian
Without root, from conda-forge:$levin_conda (see docs/guides/install.md)])])])

# LEVIN_OPTIONAL(NAME, HEADER, LIBRARY, FUNCTION, DEBIAN-PACKAGE, CONDA-PACKAGE, PLUGINS) checks a
# library that only those plugins need. It gives --without-NAME, and the conditional HAVE_NAME.
AC_DEFUN([LEVIN_OPTIONAL], [
  AC_ARG_WITH([$1], [AS_HELP_STRING([--without-$1], [leave out the plugins $7])], [], [with_$1=auto])
  levin_lack=--without-$1
  AS_IF([test "$with_$1" != no],
        [_LEVIN_LIBRARY([$1], [$2], [$3], [$4], [], [levin_lack=], [levin_lack="install $5, or conda-forge's $6"])])
  AS_IF([test -z "$levin_lack"], [LEVIN_SUMMARY([$1], [yes])],
        [test "$with_$1" = yes], [LEVIN_MISSING([$1], [$5], [$6])],
        [LEVIN_SUMMARY([$1], [no ($levin_lack), so without $7])
         LEVIN_LEAVE_OUT([$7], [$1])
         TESTS_LACK="$TESTS_LACK $5"])
  AM_CONDITIONAL([HAVE_]m4_toupper([$1]), [test -z "$levin_lack"])])

# LEVIN_LEAVE_OUT(PLUGINS, LIBRARY) records plugins, each as KIND/NAME, that are not built.
AC_DEFUN([LEVIN_LEAVE_OUT], [
  for levin_plugin in $1; do
    levin_left_out="$levin_left_out{\"${levin_plugin%/*}\", \"${levin_plugin@%:@*/}\", \"$2\"}, "
  done])

# LEVIN_PLATFORM checks the C library and the compiler.
AC_DEFUN([LEVIN_PLATFORM], [
  LEVIN_NEED([glibc 2.28 or later], [stdlib.h], [c], [abort], [__GLIBC__ * 100 + __GLIBC_MINOR__ >= 228],
             [libc6-dev], [sysroot_linux-64=2.28])
  AC_MSG_CHECKING([for the vector extensions of GCC 9 or later])
  AC_LINK_IFELSE([AC_LANG_PROGRAM([[typedef int ints __attribute__((vector_size(16)));
                                    typedef float floats __attribute__((vector_size(16)));
                                    ints given; floats converted;]],
                                  [[converted = __builtin_convertvector(given, floats);]])],
                 [AC_MSG_RESULT([yes])],
                 [AC_MSG_RESULT([no]); LEVIN_MISSING([GCC 9 or later, or Clang], [gcc], [gcc_linux-64])])])

# LEVIN_SUMMARY(PART, TEXT) adds a line to the closing summary: "yes", or "no" and why.
AC_DEFUN([LEVIN_SUMMARY], [
  levin_summary="$levin_summary$(printf '  %-8s %s' "$1:" "$2")
"])

AC_DEFUN([LEVIN_TESTS], [
  AC_ARG_VAR([PYTHON], [a Python 3 with pytest and NumPy, for the tests alone])
  AC_CACHE_CHECK([for a Python with pytest and NumPy], [levin_cv_python], [
    levin_cv_python=no
    for levin_python in "$PYTHON" python3 /usr/bin/python3; do
      if "$levin_python" -c 'import numpy, pytest' >/dev/null 2>&1; then
        levin_cv_python=$levin_python
        break
      fi
    done])
  PYTHON=$levin_cv_python
  AS_IF([test "$PYTHON" = no], [TESTS_LACK="$TESTS_LACK python3-pytest python3-numpy"])
  PKG_CHECK_MODULES([CRITERION], [criterion], [], [TESTS_LACK="$TESTS_LACK libcriterion-dev"])
  AC_SUBST([TESTS_LACK])
  AS_IF([test -z "$TESTS_LACK"], [LEVIN_SUMMARY([tests], [yes])],
        [LEVIN_SUMMARY([tests], [no (install$TESTS_LACK)])])])
