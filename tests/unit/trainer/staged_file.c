#include "sdk/support/files.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char folder[] = "/tmp/levin-staged-XXXXXX";
static levin_error error;

static void enter(void)
{
    cr_assert(mkdtemp(folder) && chdir(folder) == 0);
    cr_assert_eq(file_replace("file", "old", 3, &error), LEVIN_OK);
}

static void leave(void)
{
    unlink("file");
    unlink("backup");
    rmdir(folder);
}

TestSuite(staged_file, .init = enter, .fini = leave);

static int holds(const char *path, const char *text)
{
    char found[16] = "";
    FILE *file = fopen(path, "re");
    const int same = file && fgets(found, sizeof found, file) && strcmp(found, text) == 0;
    if (file)
        (void)fclose(file);
    return same;
}

Test(staged_file, without_a_commit_the_old_file_stays_and_nothing_else)
{
    staged_file file = {0};
    cr_assert_eq(staged_file_open(&file, "file", &error), LEVIN_OK);
    cr_assert_eq(staged_file_write(&file, "new", 3, &error), LEVIN_OK);
    cr_assert(holds("file", "old"));
    staged_file_close(&file);
    cr_assert(holds("file", "old"));
    cr_assert_neq(access(file.temporary, F_OK), 0);
}

Test(staged_file, a_commit_can_keep_the_old_file)
{
    staged_file file = {0};
    cr_assert_eq(staged_file_open(&file, "file", &error), LEVIN_OK);
    cr_assert_eq(staged_file_write(&file, "new", 3, &error), LEVIN_OK);
    cr_assert_eq(staged_file_commit(&file, "backup", &error), LEVIN_OK);
    staged_file_close(&file);
    cr_assert(holds("file", "new") && holds("backup", "old"));
}

Test(staged_file, only_a_regular_file_is_replaced)
{
    cr_assert_eq(file_replace(folder, "new", 3, &error), LEVIN_INVALID);
    cr_assert(strstr(error.message, folder));
}
