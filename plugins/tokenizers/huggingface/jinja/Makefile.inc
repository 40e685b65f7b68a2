noinst_LTLIBRARIES += plugins/tokenizers/libjinja.la
plugins_tokenizers_libjinja_la_SOURCES = \
	plugins/tokenizers/huggingface/jinja/budget.c \
	plugins/tokenizers/huggingface/jinja/budget.h \
	plugins/tokenizers/huggingface/jinja/builtins.h \
	plugins/tokenizers/huggingface/jinja/filters.c \
	plugins/tokenizers/huggingface/jinja/format.c \
	plugins/tokenizers/huggingface/jinja/jinja.h \
	plugins/tokenizers/huggingface/jinja/lexer.c \
	plugins/tokenizers/huggingface/jinja/methods.c \
	plugins/tokenizers/huggingface/jinja/operators.c \
	plugins/tokenizers/huggingface/jinja/parser.c \
	plugins/tokenizers/huggingface/jinja/render.c \
	plugins/tokenizers/huggingface/jinja/syntax.h \
	plugins/tokenizers/huggingface/jinja/value.c \
	plugins/tokenizers/huggingface/jinja/value.h
