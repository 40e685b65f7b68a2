# What only the data plugins stand on.
AC_DEFUN([LEVIN_DATA], [])
