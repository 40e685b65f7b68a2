#include "core/config/values.h"
#include "core/config/options.h"

#include <criterion/criterion.h>
#include <math.h>

/* NaN if the text is refused. */
static double parse(int32_t type, const char *allowed, const char *text)
{
    const levin_option schema = {"x", type, NULL, "", allowed};
    levin_value value;
    levin_error error;
    return value_parse(&schema, "x", text, &value, &error) == LEVIN_OK ? value.real : NAN;
}

Test(values, durations_come_to_seconds)
{
    static const struct {
        const char *text;
        double seconds;
    } cases[] = {{"90", 90},     {"90s", 90},         {"1.5m", 90},          {"12h", 43200},
                 {"2d", 172800}, {"03:50:07", 13807}, {"1:02:03:04", 93784}, {"0", 0}};
    static const char *const wrong[] = {"",      "-1",        "5x",     "5ms",  "h",
                                        "10:30", "1:2:3:4:5", "1:-2:3", "1:2:", "inf"};
    for (size_t i = 0; i < LEVIN_COUNT(cases); i++)
        cr_expect_eq(parse(LEVIN_OPTION_DURATION, NULL, cases[i].text), cases[i].seconds, "%s",
                     cases[i].text);
    for (size_t i = 0; i < LEVIN_COUNT(wrong); i++)
        cr_expect(isnan(parse(LEVIN_OPTION_DURATION, NULL, wrong[i])), "%s", wrong[i]);
}

Test(values, an_interval_includes_an_end_only_with_a_square_bracket)
{
    cr_expect_eq(parse(LEVIN_OPTION_REAL, "[0,1)", "0"), 0);
    cr_expect(isnan(parse(LEVIN_OPTION_REAL, "[0,1)", "1")));
    cr_expect(isnan(parse(LEVIN_OPTION_REAL, "(0,1]", "0")));
    cr_expect_eq(parse(LEVIN_OPTION_REAL, "(0,1]", "1"), 1);
    cr_expect_eq(parse(LEVIN_OPTION_REAL, "(,0]", "-1e300"), -1e300);
}

Test(values, a_count_may_have_an_exponent_while_it_is_exact)
{
    cr_expect_eq(parse(LEVIN_OPTION_INTEGER, NULL, "2.5e3"), 2500);
    cr_expect(isnan(parse(LEVIN_OPTION_INTEGER, NULL, "2.5e0")));
    cr_expect(isnan(parse(LEVIN_OPTION_INTEGER, NULL, "1e17")));
}

Test(values, texts_are_compared_by_their_meaning)
{
    cr_expect(options_same("1e-3, 512", "0.001,512,"));
    cr_expect(options_same("yes", "true"));
    cr_expect_not(options_same("512", "512,512"));
    cr_expect_not(options_same("9007199254740993", "9007199254740992"));
}
