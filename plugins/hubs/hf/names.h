/* The text that becomes part of a path in the cache, from the user or from the server. Nothing that
 * passes these checks can lead out of its folder. */
#ifndef LEVIN_HF_NAMES_H
#define LEVIN_HF_NAMES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64, MAX_NAME = 200 };

/* What the headers of a response say of a file. A value that is malformed stays empty. */
typedef struct file_facts {
    char commit[SHA1_DIGITS + 1];
    char etag[SHA256_DIGITS + 1]; /* The SHA-1 of a git blob, or the SHA-256 of the content. */
    int64_t size;                 /* -1 if unknown. */
    char error_code[32];          /* Such as "GatedRepo". */
    bool has_linked_etag, has_linked_size;
} file_facts;

/* NAME or ORG/NAME. */
bool is_repository(const char *text);
/* A branch, a tag or a commit. It may have slashes, as refs/pr/1 does. */
bool is_revision(const char *text);
bool is_commit(const char *text);

/* Takes in one line of a response's headers, which need not end in a zero byte. */
void file_facts_add(file_facts *facts, const char *line, size_t length);

#endif
