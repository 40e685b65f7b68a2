#include "environments/slurm/command.h"

#include "plugins/common/variables.h"
#include "sdk/support/files.h"

#include <string.h>
#include <unistd.h>

levin_status command_quote(buffer *line, levin_error *error)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
                                "-_=+.,:/@%";
    buffer words = {0};
    const levin_sink sink = buffer_sink(&words);
    levin_status status = file_read_all("/proc/self/cmdline", &sink, error);
    for (size_t at = 0; status == LEVIN_OK && at < words.size; at += strlen(words.data + at) + 1) {
        const char *word = words.data + at;
        const char *quote = !word[0] || word[strspn(word, plain)] ? "'" : "";
        status = buffer_printf(line, error, " %s", quote);
        for (; status == LEVIN_OK && *word; word++)
            status = *word == '\'' ? buffer_printf(line, error, "'\\''")
                                   : buffer_append(line, word, 1, error);
        if (status == LEVIN_OK)
            status = buffer_printf(line, error, "%s", quote);
    }
    buffer_free(&words);
    return status;
}

/* Whether the process is bash, zsh or the like, with options at most: no script, no command. */
static int is_interactive_shell(int64_t process)
{
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/%lld/cmdline", (long long)process);
    buffer words = {0};
    const levin_sink sink = buffer_sink(&words);
    levin_error ignored;
    const size_t length =
        file_read_all(path, &sink, &ignored) == LEVIN_OK && words.data ? strlen(words.data) : 0;
    int is_shell = length >= 2 && strcmp(words.data + length - 2, "sh") == 0;
    for (size_t at = length + 1; is_shell && at < words.size; at += strlen(words.data + at) + 1)
        is_shell = words.data[at] == '-';
    buffer_free(&words);
    return is_shell;
}

task_terminal command_find_terminal(void)
{
    int64_t task = 0;
    levin_error ignored;
    (void)variable_int64("SLURM_TASK_PID", 1, &task, &ignored);
    if (!variable_text("SLURM_PTY_PORT") || task == getpid())
        return NO_TERMINAL;
    /* A step that was started from such a shell inherits the variable, but not the terminal. */
    char path[64], input[16] = "";
    (void)snprintf(path, sizeof path, "/proc/%lld/fd/0", (long long)task);
    if (readlink(path, input, sizeof input - 1) > 0 && !strstr(input, "/dev/pts/"))
        return NO_TERMINAL;
    return is_interactive_shell(task) ? TERMINAL_SHELL : TERMINAL_PROGRAM;
}
