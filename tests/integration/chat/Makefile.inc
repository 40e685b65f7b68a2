check_PROGRAMS += tests/integration/chat/render
tests_integration_chat_render_SOURCES = tests/integration/chat/render.c
tests_integration_chat_render_LDADD = plugins/tokenizers/libjinja.la $(SUPPORT_LIBS) -ljansson -lutf8proc
