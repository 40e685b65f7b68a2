check_PROGRAMS += tests/tokenizers/call
tests_tokenizers_call_SOURCES = tests/tokenizers/call.c
tests_tokenizers_call_LDADD = $(SUPPORT_LIBS) -ldl
