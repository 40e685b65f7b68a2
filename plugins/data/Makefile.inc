# Filling a batch is a few plain loops, which GCC's -O2 alone leaves scalar.
DATA_FLAGS = $(AM_CFLAGS) -ftree-vectorize
DATA_LIBS = plugins/data/libdata.la

noinst_LTLIBRARIES += plugins/data/libdata.la
plugins_data_libdata_la_SOURCES = \
	plugins/data/common/array.c plugins/data/common/array.h \
	plugins/data/common/field_dataset.c plugins/data/common/field_dataset.h \
	plugins/data/common/npy.c plugins/data/common/npy.h \
	plugins/data/common/source.c plugins/data/common/source.h \
	plugins/data/common/tensor_dataset.c plugins/data/common/tensor_dataset.h \
	plugins/data/common/token_cache.c plugins/data/common/token_cache.h \
	plugins/data/common/token_samples.c plugins/data/common/token_samples.h \
	plugins/data/common/token_stream.c plugins/data/common/token_stream.h \
	plugins/data/common/unicode.c plugins/data/common/unicode.h
plugins_data_libdata_la_CFLAGS = $(DATA_FLAGS)
plugins_data_libdata_la_LIBADD = $(SUPPORT_LIBS) -lxxhash -lutf8proc

plugin_LTLIBRARIES += plugins/data_synthetic.la
plugins_data_synthetic_la_SOURCES = plugins/data/synthetic/synthetic.c
plugins_data_synthetic_la_CFLAGS = $(DATA_FLAGS)
plugins_data_synthetic_la_LDFLAGS = $(AS_PLUGIN)
plugins_data_synthetic_la_LIBADD = $(DATA_LIBS)

if HAVE_ZLIB
plugin_LTLIBRARIES += plugins/data_idx.la
endif
plugins_data_idx_la_SOURCES = \
	plugins/data/idx/format.c plugins/data/idx/format.h \
	plugins/data/idx/idx.c
plugins_data_idx_la_LDFLAGS = $(AS_PLUGIN)
plugins_data_idx_la_LIBADD = $(DATA_LIBS) -lz

if HAVE_LIBZIP
plugin_LTLIBRARIES += plugins/data_arrays.la
endif
plugins_data_arrays_la_SOURCES = \
	plugins/data/arrays/archive.c plugins/data/arrays/archive.h \
	plugins/data/arrays/arrays.c \
	plugins/data/arrays/fields.c plugins/data/arrays/fields.h \
	plugins/data/arrays/names.c plugins/data/arrays/names.h
plugins_data_arrays_la_LDFLAGS = $(AS_PLUGIN)
plugins_data_arrays_la_LIBADD = $(SAFETENSORS_LIBS) $(DATA_LIBS) -lzip

plugin_LTLIBRARIES += plugins/data_text.la
plugins_data_text_la_SOURCES = \
	plugins/data/text/encode.c plugins/data/text/encode.h \
	plugins/data/text/text.c
plugins_data_text_la_LDFLAGS = $(AS_PLUGIN)
plugins_data_text_la_LIBADD = $(DATA_LIBS)

plugin_LTLIBRARIES += plugins/data_tokens.la
plugins_data_tokens_la_SOURCES = \
	plugins/data/tokens/shards.c plugins/data/tokens/shards.h \
	plugins/data/tokens/tokens.c
plugins_data_tokens_la_LDFLAGS = $(AS_PLUGIN)
plugins_data_tokens_la_LIBADD = $(DATA_LIBS)

plugin_LTLIBRARIES += plugins/data_jsonl.la
plugins_data_jsonl_la_SOURCES = \
	plugins/data/jsonl/chat.c plugins/data/jsonl/chat.h \
	plugins/data/jsonl/classes.c plugins/data/jsonl/classes.h \
	plugins/data/jsonl/jsonl.c \
	plugins/data/jsonl/lines.c plugins/data/jsonl/lines.h
plugins_data_jsonl_la_LDFLAGS = $(AS_PLUGIN)
plugins_data_jsonl_la_LIBADD = $(DATA_LIBS) -ljansson

plugin_LTLIBRARIES += plugins/data_csv.la
plugins_data_csv_la_SOURCES = \
	plugins/data/csv/cell.c plugins/data/csv/cell.h \
	plugins/data/csv/csv.c \
	plugins/data/csv/transform.c \
	plugins/data/csv/encoding.c plugins/data/csv/encoding.h \
	plugins/data/csv/sniffer.c plugins/data/csv/sniffer.h \
	plugins/data/csv/fit.c \
	plugins/data/csv/records.c plugins/data/csv/records.h \
	plugins/data/csv/rows.c \
	plugins/data/csv/table.c plugins/data/csv/table.h \
	plugins/data/csv/texts.c plugins/data/csv/texts.h
plugins_data_csv_la_LDFLAGS = $(AS_PLUGIN)
plugins_data_csv_la_LIBADD = $(DATA_LIBS) -ljansson -lutf8proc

if HAVE_LIBJPEG
if HAVE_LIBPNG
if HAVE_LIBWEBP
if HAVE_ZLIB
plugin_LTLIBRARIES += plugins/data_images.la
endif
endif
endif
endif
plugins_data_images_la_SOURCES = \
	plugins/data/images/directory.c plugins/data/images/directory.h \
	plugins/data/images/format.h \
	plugins/data/images/image.c plugins/data/images/image.h \
	plugins/data/images/images.c \
	plugins/data/images/jpeg.c \
	plugins/data/images/listing.c plugins/data/images/listing.h \
	plugins/data/images/orientation.c \
	plugins/data/images/png.c \
	plugins/data/images/resize.c plugins/data/images/resize.h \
	plugins/data/images/screen.c plugins/data/images/screen.h \
	plugins/data/images/settings.c plugins/data/images/settings.h \
	plugins/data/images/transform.c plugins/data/images/transform.h \
	plugins/data/images/walk.c plugins/data/images/walk.h \
	plugins/data/images/webp.c
plugins_data_images_la_CFLAGS = $(DATA_FLAGS)
plugins_data_images_la_LDFLAGS = $(AS_PLUGIN)
plugins_data_images_la_LIBADD = $(SAFETENSORS_LIBS) $(DATA_LIBS) -ljpeg -lpng -lwebpdemux -lwebp -lz
