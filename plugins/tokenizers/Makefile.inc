if HAVE_PCRE2
plugin_LTLIBRARIES += plugins/tokenizer_huggingface.la
endif
plugins_tokenizer_huggingface_la_SOURCES = \
	plugins/tokenizers/huggingface/added.c plugins/tokenizers/huggingface/added.h \
	plugins/tokenizers/huggingface/bpe.c plugins/tokenizers/huggingface/bpe.h \
	plugins/tokenizers/huggingface/decoder.c plugins/tokenizers/huggingface/decoder.h \
	plugins/tokenizers/huggingface/document.c plugins/tokenizers/huggingface/document.h \
	plugins/tokenizers/huggingface/encoder.c \
	plugins/tokenizers/huggingface/huggingface.c \
	plugins/tokenizers/huggingface/pair_map.h \
	plugins/tokenizers/huggingface/pattern.c plugins/tokenizers/huggingface/pattern.h \
	plugins/tokenizers/huggingface/pipeline.c plugins/tokenizers/huggingface/pipeline.h \
	plugins/tokenizers/huggingface/settings.c plugins/tokenizers/huggingface/settings.h \
	plugins/tokenizers/huggingface/steps.c plugins/tokenizers/huggingface/steps.h \
	plugins/tokenizers/huggingface/unicode.c plugins/tokenizers/huggingface/unicode.h \
	plugins/tokenizers/huggingface/vocabulary.c plugins/tokenizers/huggingface/vocabulary.h \
	plugins/tokenizers/huggingface/wordpiece.c plugins/tokenizers/huggingface/wordpiece.h
plugins_tokenizer_huggingface_la_LDFLAGS = $(AS_PLUGIN)
plugins_tokenizer_huggingface_la_LIBADD = \
	plugins/tokenizers/libjinja.la $(SUPPORT_LIBS) -ljansson -lpcre2-8 -lutf8proc -lxxhash
