# What only the data plugins stand on.
AC_DEFUN([LEVIN_DATA], [
  LEVIN_NEED([zip.h], [zip], [zip_open], [libzip-dev])])
