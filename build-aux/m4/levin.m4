# LEVIN_NEED(HEADER, LIBRARY, FUNCTION, DEBIAN-PACKAGE) notes a library that is required.
AC_DEFUN([LEVIN_NEED], [
  AC_CHECK_HEADER([$1], [AC_CHECK_LIB([$2], [$3], [:], [levin_missing="$levin_missing $4"])],
                  [levin_missing="$levin_missing $4"])])

# LEVIN_NEED_REPORT stops, naming every missing one at once.
AC_DEFUN([LEVIN_NEED_REPORT], [
  AS_IF([test -n "$levin_missing"],
        [AC_MSG_ERROR([libraries are missing. On Debian or Ubuntu: apt-get install$levin_missing])])])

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
  AS_IF([test "$PYTHON" = no], [TESTS_LACK=" python3-pytest python3-numpy"])
  PKG_CHECK_MODULES([CRITERION], [criterion], [], [TESTS_LACK="$TESTS_LACK libcriterion-dev"])
  AC_SUBST([TESTS_LACK])
  AS_IF([test -z "$TESTS_LACK"], [LEVIN_SUMMARY([tests], [yes])],
        [LEVIN_SUMMARY([tests], [no (install$TESTS_LACK)])])])
