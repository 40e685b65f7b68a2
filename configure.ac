AC_PREREQ([2.69])
AC_INIT([Levin], [1.1.0], [], [levin])
AC_CONFIG_SRCDIR([sdk/include/levin/plugin.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([build-aux/m4])
AC_CONFIG_HEADERS([build-aux/config.h])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])
# The rebuild rules would overwrite the tracked ./configure, so they stay off.
AM_MAINTAINER_MODE([disable])

AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG
AC_CHECK_TOOL([OBJCOPY], [objcopy])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
WARNINGS="-Wall -Wextra -Wshadow -Wformat=2 -Wvla -Wno-missing-field-initializers"
AS_IF([test "$enable_werror" = yes], [WARNINGS="$WARNINGS -Werror"])
AC_SUBST([WARNINGS])

LEVIN_PLATFORM
LEVIN_NEED([Jansson 2.11 or later], [jansson.h], [jansson], [json_sprintf], [], [libjansson-dev], [jansson])
LEVIN_NEED([LibYAML], [yaml.h], [yaml], [yaml_parser_load], [], [libyaml-dev], [yaml])
# Before 0.8, XXH3 gave other values, so checkpoints would seem damaged.
LEVIN_NEED([xxHash 0.8 or later], [xxhash.h], [xxhash], [XXH3_64bits], [XXH_VERSION_NUMBER >= 800],
           [libxxhash-dev], [xxhash])
LEVIN_NEED([utf8proc 2 or later], [utf8proc.h], [utf8proc], [utf8proc_map], [UTF8PROC_VERSION_MAJOR >= 2],
           [libutf8proc-dev], [libutf8proc])
LEVIN_CPU
LEVIN_OPTIONAL([zlib], [zlib.h], [z], [gzbuffer], [zlib1g-dev], [zlib], [data/idx data/images])
LEVIN_OPTIONAL([libzip], [zip.h], [zip], [zip_error_strerror], [libzip-dev], [libzip], [data/arrays model/pt2])
# Only libjpeg-turbo has this function.
LEVIN_OPTIONAL([libjpeg], [jpeglib.h], [jpeg], [jpeg_crop_scanline], [libjpeg-dev], [libjpeg-turbo], [data/images])
LEVIN_OPTIONAL([libpng], [png.h], [png], [png_create_read_struct_2], [libpng-dev], [libpng], [data/images])
LEVIN_OPTIONAL([libwebp], [webp/demux.h], [webpdemux], [WebPAnimDecoderGetNext], [libwebp-dev], [libwebp-base], [data/images])
AC_DEFINE([PCRE2_CODE_UNIT_WIDTH], [8], [PCRE2 works on UTF-8.])
LEVIN_OPTIONAL([pcre2], [pcre2.h], [pcre2-8], [pcre2_compile], [libpcre2-dev], [pcre2], [tokenizer/huggingface])
LEVIN_OPTIONAL([libcurl], [curl/curl.h], [curl], [curl_easy_init], [libcurl4-openssl-dev], [libcurl],
               [hub/hf logger/mlflow])
LEVIN_OPTIONAL([libcrypto], [openssl/evp.h], [crypto], [EVP_MD_CTX_new], [libssl-dev], [openssl], [hub/hf])
LEVIN_NEED_REPORT

LEVIN_MPI
LEVIN_GLOO
LEVIN_CUDA
LEVIN_TESTS
AC_DEFINE_UNQUOTED([LEVIN_LEFT_OUT], [$levin_left_out],
                   [The plugins that are not built, each as {"KIND", "NAME", "LIBRARY"} and a comma.])

# Last, so that the probes above run without them.
AC_ARG_ENABLE([sanitizers],
  [AS_HELP_STRING([--enable-sanitizers], [build with AddressSanitizer and UndefinedBehaviorSanitizer])])
AS_IF([test "$enable_sanitizers" = yes], [
  SANITIZERS="-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"
  CFLAGS="$CFLAGS -O1 $SANITIZERS"
  CXXFLAGS="$CXXFLAGS -O1 $SANITIZERS"])
AC_SUBST([SANITIZERS])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

AS_ECHO(["
Levin $PACKAGE_VERSION will be installed in $prefix, with:
$levin_summary"])
