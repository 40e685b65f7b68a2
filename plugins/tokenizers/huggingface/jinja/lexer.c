/* Splits a template into text and the tokens of its tags, and applies whitespace control. */
#include "plugins/tokenizers/huggingface/jinja/builtins.h"
#include "plugins/tokenizers/huggingface/jinja/syntax.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

typedef struct lexer {
    budget *budget;
    const char *start, *at, *end; /* A zero follows the end. */
    token *tokens;
    size_t count;
} lexer;

static void add(lexer *self, int kind, value given)
{
    self->tokens = extend(self->budget, self->tokens, self->count, sizeof(token));
    self->tokens[self->count++] = (token){kind, self->budget->line, given};
}

static void advance_to(lexer *self, const char *to)
{
    for (; self->at < to; self->at++)
        self->budget->line += *self->at == '\n';
}

static void take(lexer *self, int kind, size_t size)
{
    add(self, kind, string((text){self->at, size}));
    self->at += size;
}

static void skip_space(lexer *self)
{
    const text rest = {self->at, (size_t)(self->end - self->at)};
    advance_to(self, strip(self->budget, rest, NULL, STRIP_LEFT).data);
}

/* Reads what follows a backslash. As in Python, one that escapes nothing stays. */
static const char *unescape(budget *b, const char *at, writer *out)
{
    static const char letters[] = "ntrabfv\\'\"", meanings[] = "\n\t\r\a\b\f\v\\'\"";
    const char *simple = *at ? strchr(letters, *at) : NULL;
    const size_t digits = *at == 'x' ? 2 : *at == 'u' ? 4 : *at == 'U' ? 8 : 0;
    if (isdigit((unsigned char)*at) || *at == 'N')
        refuse(b, "Levin lacks the escape \\%c.", *at);
    if (digits == 0) {
        write_text(b, out,
                   simple        ? (text){&meanings[simple - letters], 1}
                   : *at == '\n' ? TEXT("")
                                 : TEXT("\\"));
        return at + (simple || *at == '\n');
    }
    char hexadecimal[9] = "";
    (void)snprintf(hexadecimal, digits + 1, "%.8s", at + 1);
    const int32_t character = (int32_t)strtoul(hexadecimal, NULL, 16);
    if (strspn(hexadecimal, "0123456789abcdefABCDEF") != digits ||
        !utf8proc_codepoint_valid(character))
        refuse(b, "\\%c%s is no character.", *at, hexadecimal);
    uint8_t bytes[4];
    write_text(b, out, (text){(char *)bytes, (size_t)utf8proc_encode_char(character, bytes)});
    return at + 1 + digits;
}

static void read_string(lexer *self)
{
    writer out = {0};
    const char *at = self->at + 1;
    while (at < self->end && *at != *self->at)
        if (*at == '\\')
            at = unescape(self->budget, at + 1, &out);
        else
            write_text(self->budget, &out, (text){at++, 1});
    if (at >= self->end)
        refuse(self->budget, "a string has no closing quote.");
    add(self, TOKEN_LITERAL, written(&out));
    advance_to(self, at + 1);
}

static void read_number(lexer *self)
{
    char *end;
    errno = 0;
    value number = integer(strtoll(self->at, &end, 10));
    const bool is_index = self->at > self->start && self->at[-1] == '.'; /* As in items.0.1. */
    if (!is_index && ((*end == '.' && isdigit((unsigned char)end[1])) || *end == 'e'))
        number = (value){REAL, .real = strtod(self->at, &end)};
    if (errno)
        refuse(self->budget, "a number is too large.");
    add(self, TOKEN_LITERAL, number);
    self->at = end;
}

static void read_token(lexer *self)
{
    static const char *const pairs[] = {"==", "!=", "<=", ">=", "//", "**"};
    const unsigned char first = (unsigned char)*self->at;
    size_t size = 1;
    for (size_t i = 0; i < LEVIN_COUNT(pairs); i++)
        size += strncmp(self->at, pairs[i], 2) == 0;
    if (first == '"' || first == '\'') {
        read_string(self);
    } else if (isdigit(first)) {
        read_number(self);
    } else if (first < 128 && (isalpha(first) || first == '_')) {
        while (isalnum((unsigned char)self->at[size]) || self->at[size] == '_')
            size++;
        take(self, TOKEN_NAME, size);
    } else if (first && strchr("+-*/%~<>=!()[]{}.,:|", first)) {
        take(self, TOKEN_SYMBOL, size);
    } else {
        refuse(self->budget, self->at == self->end
                                 ? "a tag is never closed."
                                 : "a tag has a character that does not belong there.");
    }
}

/* Reads up to a tag's closing mark, which starts with `closer`. Returns the sign before it, or 0.
 */
static int read_tag(lexer *self, char closer)
{
    for (int braces = 0;; read_token(self)) {
        skip_space(self);
        const char *at = self->at, *mark = at + (*at == '-' || (*at == '+' && closer == '%'));
        if (braces == 0 && mark[0] == closer && mark[1] == '}') {
            self->at = mark;
            take(self, TOKEN_SYMBOL, 2);
            return mark > at ? (unsigned char)*at : 0;
        }
        braces += (*at == '{') - (*at == '}');
    }
}

static int skip_comment(lexer *self)
{
    const char *mark = memmem(self->at, (size_t)(self->end - self->at), "#}", 2);
    if (!mark)
        refuse(self->budget, "a comment is never closed.");
    const bool has_sign = mark > self->at && (mark[-1] == '-' || mark[-1] == '+');
    advance_to(self, mark + 2);
    return has_sign ? (unsigned char)mark[-1] : 0;
}

/* Adds the text before a tag. A '-' takes all whitespace off its end, and unless there is a '+', a
 * statement or a comment takes its own indentation off. */
static void read_text(lexer *self, const char *tag)
{
    text piece = {self->at, (size_t)(tag - self->at)};
    const size_t kept = strip(self->budget, piece, NULL, STRIP_RIGHT).size;
    const char *newline = memrchr(piece.data + kept, '\n', piece.size - kept);
    if (tag < self->end && tag[2] == '-')
        piece.size = kept;
    else if (tag < self->end && tag[2] != '+' && tag[1] != '{' && newline)
        piece.size = (size_t)(newline + 1 - piece.data);
    else if (tag < self->end && tag[2] != '+' && tag[1] != '{' && kept == 0 &&
             (self->at == self->start || self->at[-1] == '\n'))
        piece.size = 0;
    if (piece.size > 0)
        add(self, TOKEN_TEXT, string(piece));
    advance_to(self, tag);
}

/* Every line break becomes \n, and one at the very end is dropped. */
static text normalise(budget *b, text source)
{
    char *copy = allocate(b, source.size + 1);
    size_t size = 0;
    for (size_t i = 0; i < source.size; i++)
        if (source.data[i] != '\n' || i == 0 || source.data[i - 1] != '\r')
            copy[size++] = (char)(source.data[i] == '\r' ? '\n' : source.data[i]);
    if (size > 0 && copy[size - 1] == '\n')
        copy[--size] = '\0';
    return (text){copy, size};
}

const token *tokenize(budget *b, text source)
{
    source = normalise(b, source);
    lexer self = {b, source.data, source.data, source.data + source.size};
    while (self.at < self.end) {
        const char *tag = self.at;
        while (tag < self.end &&
               !(tag[0] == '{' && (tag[1] == '{' || tag[1] == '%' || tag[1] == '#')))
            tag++;
        read_text(&self, tag);
        if (tag == self.end)
            break;
        if (tag[1] != '#')
            add(&self, TOKEN_SYMBOL, string((text){tag, 2}));
        self.at += 2 + (tag[2] == '-' || tag[2] == '+');
        const int sign =
            tag[1] == '#' ? skip_comment(&self) : read_tag(&self, tag[1] == '{' ? '}' : '%');
        if (sign == '-')
            skip_space(&self);
        else if (!sign && tag[1] != '{' && *self.at == '\n')
            advance_to(&self, self.at + 1);
    }
    add(&self, TOKEN_END, string(TEXT("the end")));
    return self.tokens;
}
