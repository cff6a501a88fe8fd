/* Decimal numbers, against the C library's own in the "C" locale. */
#include "support/test.h"

#include <float.h>
#include <math.h>

#include "base/type.h"
#include "io/number.h"

#define TRIALS 200000

static uint64_t next_random(uint64_t *seed)
{
    *seed = *seed * 6364136223846793005u + 1442695040888963407u;
    return *seed ^ *seed >> 32;
}

static void assert_parses_as_strtod(const char *text)
{
    double expected = strtod(text, NULL);
    double value;
    if (!vs_number_parse(vs_span_of(text), '.', &value) ||
        memcmp(&value, &expected, sizeof value) != 0)
        fail_with("%s is not %a", text, expected);
}

static void parsing_rounds_correctly(void **state)
{
    (void)state;
    static const char *const texts[] = {
        "0",
        "-0.0",
        "9007199254740993",
        "9007199254740992e22",
        "1e23",
        "4.9e-324",
        "2.4e-324",
        "1e309",
        "0e999",
        "1e-99999999999999999999999",
        "-INF",
        "Infinity",
        "000.00100",
        "2.2250738585072011e-308",
    };
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        assert_parses_as_strtod(texts[i]);

    /* A tie, broken only by a digit far beyond those that are kept. */
    char text[2000];
    for (int last = 0; last <= 1; last++) {
        snprintf(text, sizeof text, "9007199254740993.%01500d", last);
        assert_parses_as_strtod(text);
    }

    uint64_t seed = 1;
    for (int i = 0; i < TRIALS; i++) {
        double value = ldexp((double)next_random(&seed), (int)(next_random(&seed) % 200) - 164);
        snprintf(text, sizeof text, i % 2 ? "%.*e" : "%.*f", (int)(next_random(&seed) % 22), value);
        assert_parses_as_strtod(text);
    }
}

static void anything_more_or_less_than_a_number_fails(void **state)
{
    (void)state;
    static const char *const texts[] = {"",    "-",     ".",       "e5",   "1e",
                                        "1e+", "1.2.3", "1,5",     "0x10", "1f",
                                        " 1",  "--1",   "infinit", ".nan", "1e1.5"};
    double value;
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        if (vs_number_parse(vs_span_of(texts[i]), '.', &value))
            fail_with("\"%s\" parsed as %g", texts[i], value);
}

static void assert_float_round_trips(float value)
{
    char text[VS_NUMBER_BYTES];
    *vs_print_float(text, value) = '\0';
    if (strtof(text, NULL) != value || (float)strtod(text, NULL) != value)
        fail_with("%a printed as %s", value, text);
}

static void printed_numbers_read_back(void **state)
{
    (void)state;
    for (int exponent = -149; exponent < 128; exponent++) {
        float power = ldexpf(1, exponent);
        assert_float_round_trips(power);
        assert_float_round_trips(nextafterf(power, 0));
    }
    assert_float_round_trips(FLT_MAX);
    assert_float_round_trips(7.038531e-26f); /* Its shortest form misreads through float64. */

    uint64_t seed = 2;
    for (int i = 0; i < TRIALS; i++) {
        uint64_t bits = next_random(&seed);
        if (!isnan(vs_float_from_bits((uint32_t)bits)))
            assert_float_round_trips(vs_float_from_bits((uint32_t)bits));
        double value;
        memcpy(&value, &bits, sizeof value);
        char text[VS_NUMBER_BYTES];
        *vs_print_double(text, value) = '\0';
        assert_true(isnan(value) || strtod(text, NULL) == value);
    }
}

static void printed_numbers_are_short_and_plain(void **state)
{
    (void)state;
    static const char *const texts[] = {
        "0",    "-0",      "0.1",        "-2.5",         "57280", "16777216", "0.0001",
        "1e-5", "1.25e20", "0.33333334", "3.4028235e38", "inf",   "-inf",     "nan"};
    char text[VS_NUMBER_BYTES];
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++) {
        *vs_print_float(text, strtof(texts[i], NULL)) = '\0';
        assert_string_equal(text, texts[i]);
    }
    *vs_print_integer(text, INT64_MIN) = '\0';
    assert_string_equal(text, "-9223372036854775808");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parsing_rounds_correctly),
        cmocka_unit_test(anything_more_or_less_than_a_number_fails),
        cmocka_unit_test(printed_numbers_read_back),
        cmocka_unit_test(printed_numbers_are_short_and_plain),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
