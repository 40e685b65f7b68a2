# What only the data plugins stand on.
AC_DEFUN([LEVIN_DATA], [
  LEVIN_NEED([zip.h], [zip], [zip_open], [libzip-dev])
  LEVIN_NEED([utf8proc.h], [utf8proc], [utf8proc_map], [libutf8proc-dev])])
