from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gofer._config.time_phrases import check_schedule, first_time, rule
from gofer.errors import UsageError

BERLIN = ZoneInfo("Europe/Berlin")
FRIDAY = datetime(2027, 1, 8, 10, 2, tzinfo=BERLIN).timestamp()


def times(phrase, now, count, zone="Europe/Berlin", form="%d %H:%M"):
    found, shown = rule(phrase, zone), []
    for _ in range(count):
        now = found.after(now, now if shown else None)
        shown.append(datetime.fromtimestamp(now, ZoneInfo(zone)).strftime(form))
    return ", ".join(shown)


@pytest.mark.parametrize(
    ("phrase", "expected"),
    [
        ("every 5 minutes", "08 10:05, 08 10:10"),
        (" Every\xa05  MINS.\r\n", "08 10:05, 08 10:10"),
        ("every 90 minutes", "08 11:32, 08 13:02"),
        ("every 6h", "08 12:00, 08 18:00"),
        ("every 2 days", "10 10:02, 12 10:02"),
        ("hourly", "08 11:00, 08 12:00"),
        ("@daily", "09 00:00, 10 00:00"),
        ("every weekday at 07:30", "11 07:30, 12 07:30"),
        ("at 7.30 a.m. on weekdays", "11 07:30, 12 07:30"),
        ("daily at 12am and noon", "08 12:00, 09 00:00"),
        ("every day at 9:15, 5:45pm", "08 17:45, 09 09:15"),
        ("every Tues and thursday at 8", "12 08:00, 14 08:00"),
        ("every sat-mon at 8", "09 08:00, 10 08:00"),
        ("weekly on wednesday at 8", "13 08:00, 20 08:00"),
        ("mondays at 8", "11 08:00, 18 08:00"),
        ("every month on the 15th at 9", "15 09:00, 15 09:00"),
        ("monthly on the last day at 9", "31 09:00, 28 09:00"),
        ("every tuesday 8am", "12 08:00, 19 08:00"),
        ("every Tuesday, 8:30", "12 08:30, 19 08:30"),
        ("8am every tuesday", "12 08:00, 19 08:00"),
        ("weekdays 9", "11 09:00, 12 09:00"),
        ("daily 9am and 5pm", "08 17:00, 09 09:00"),
        ("everyday at 7 o'clock", "09 07:00, 10 07:00"),
        ("every morning", "09 08:00, 10 08:00"),
        ("every evening at 7", "08 19:00, 09 19:00"),
        ("every day at 7 in the evening", "08 19:00, 09 19:00"),
        ("every night at 2", "09 02:00, 10 02:00"),
        ("nightly", "08 21:00, 09 21:00"),
        ("every weekday morning at 7", "11 07:00, 12 07:00"),
        ("monday mornings", "11 08:00, 18 08:00"),
        ("once a day at 9", "09 09:00, 10 09:00"),
        ("every 1st of the month", "01 00:00, 01 00:00"),
        ("every half hour", "08 10:30, 08 11:00"),
        ("every other day", "10 10:02, 12 10:02"),
        ("on the 1st and 15th of every month 9am", "15 09:00, 01 09:00"),
        ("every month on the 15", "15 00:00, 15 00:00"),
        ("first monday of every month at 9", "01 09:00, 01 09:00"),
        ("last friday of the month at 17:00", "29 17:00, 26 17:00"),
        ("every other tuesday", "12 00:00, 26 00:00"),
        ("every other week on Friday at 5pm", "08 17:00, 22 17:00"),
        ("every 3 weeks on monday 9am", "11 09:00, 01 09:00"),
        ("every 2 days at 9", "09 09:00, 11 09:00"),
        ("every other day at noon", "08 12:00, 10 12:00"),
        ("every other hour", "08 12:00, 08 14:00"),
        ("every business day at midday!", "08 12:00, 11 12:00"),
        ("every Mon/Wed 9am", "11 09:00, 13 09:00"),
        ("every day except weekends at 9", "11 09:00, 12 09:00"),
        ("every 4 hours from 9am to 5pm", "08 13:00, 08 17:00"),
        ("every 30 min between 9:30 and 10:30 on weekdays", "08 10:30, 11 09:30"),
        ("hourly on weekends", "09 00:00, 09 01:00"),
        ("30 7 * * MON-FRI", "11 07:30, 12 07:30"),
    ],
)
def test_phrases_give_their_times(phrase, expected):
    assert times(phrase, FRIDAY, 2) == expected


@pytest.mark.parametrize(
    "phrase",
    ["every year on March 3", "every 3 March", "annually on the 3rd of mar", "each March 3"],
)
@pytest.mark.parametrize(("ending", "hour"), [("", "00"), (" at 9", "09"), (" 9pm", "21")])
def test_a_date_comes_once_a_year(phrase, ending, hour):
    found = times(phrase + ending, FRIDAY, 2, form="%Y-%m-%d %H")
    assert found == f"2027-03-03 {hour}, 2028-03-03 {hour}"


@pytest.mark.parametrize(
    ("name", "hours"),
    [("GMT+8", 8), ("utc -3", -3), ("+05:30", 5.5), ("UTC+0545", 5.75), ("Etc/GMT+8", -8)],
)
def test_an_offset_with_a_plus_is_east_of_greenwich(name, hours):
    assert rule("daily", name).after(FRIDAY) % 86400 == -hours * 3600 % 86400


@pytest.mark.parametrize("phrase", ["every day at 02:30", "30 2 * * *"])
def test_half_past_two_comes_once_on_daylight_saving_nights(phrase):
    spring, autumn = (
        datetime(2027, *d, 12, tzinfo=BERLIN).timestamp() for d in [(3, 27), (10, 30)]
    )
    assert times(phrase, spring, 2) == "28 03:00, 29 02:30"
    assert times(phrase, autumn, 2) == "31 02:30, 01 02:30"
    second_pass = datetime(2027, 10, 31, 2, 10, fold=1, tzinfo=BERLIN).timestamp()
    assert times(phrase, second_pass, 1) == "01 02:30"


def test_a_short_interval_goes_on_through_a_repeated_hour():
    start = datetime(2027, 10, 31, 2, 10, tzinfo=BERLIN).timestamp()
    assert (
        times("every 30 minutes", start, 3, form="%H:%M%z") == "02:30+0200, 02:00+0100, 02:30+0100"
    )


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("now and then", '"now and then".*every 5 minutes'),
        ("", "Cannot read"),
        ("monday at 9", "Cannot read"),
        ("every 0 minutes", "shortest"),
        ("every 5 ms", "Cannot read"),
        ("every 0 days at 9", "Cannot read"),
        ("every hour from 9 to 5", "must end later"),
        ("every friday night at 12", "after midnight"),
        ("every day at 9am EST", "give that as the timezone"),
        ("every day at 25:00", "No clock shows 25:00"),
        ("every year on February 30", "day-of-month"),
        ("every 5", "a length or a time of day"),
        ("every other weekday", "Cannot read"),
        ({"when": "daily", "timezone": "GMT+88"}, "Write it like"),
        ("0 0 31 2 *", "day-of-month"),
        ("0 0 0 * * *", "five fields"),
        ("every 9999999 weeks", "never comes"),
        ("every day " * 10**5, "more than 200"),
        ({"when": "daily", "timezone": "Berlin"}, "Europe/Berlin"),
        ({"when": "daily", "timezone": "../../etc/passwd"}, "Unknown time zone"),
        ({"when": "daily", "promt": "x"}, 'Did you mean "prompt"'),
        ({"when": "daily", "deliver": "telegram"}, "CHANNEL:CHAT"),
        ({"prompt": "x"}, '"when" is missing'),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_cannot_be_followed_is_refused(value, message):
    with pytest.raises(UsageError, match=message):
        check_schedule(value)


@pytest.mark.parametrize(
    ("phrase", "expected"),
    [
        ("in 20 minutes", "08 10:22"),
        ("in an hour and 30 min", "08 11:32"),
        ("in 2 days", "10 10:02"),
        ("at 9", "09 09:00"),
        ("5 pm", "08 17:00"),
        ("tomorrow at 9:00", "09 09:00"),
        ("at noon tomorrow", "09 12:00"),
        ("on Monday at 8am", "11 08:00"),
        ("tomorrow 9am", "09 09:00"),
        ("9am tomorrow", "09 09:00"),
        ("tomorrow morning", "09 08:00"),
        ("tonight at 8", "08 20:00"),
        ("tonight at 1", "09 01:00"),
        ("this evening", "08 18:00"),
        ("next monday 8:15", "11 08:15"),
        ("in half an hour", "08 10:32"),
        ("in an hour and a half", "08 11:32"),
        ("in 3 days at 9am", "11 09:00"),
        ("the day after tomorrow at 8", "10 08:00"),
        ("on the 15th at 9", "15 09:00"),
        ("2 hours from now", "08 12:02"),
        ("on January 20 at 8", "20 08:00"),
        ("20th of Jan 2027 8pm", "20 20:00"),
        ("2027-01-20 at 8:00", "20 08:00"),
        ("2027-01-20T08:00:00Z", "20 09:00"),
    ],
)
def test_single_times(phrase, expected):
    at, repeating = first_time(phrase, "europe/berlin", FRIDAY)
    assert (f"{datetime.fromtimestamp(at, BERLIN):%d %H:%M}", repeating) == (expected, None)


def test_a_time_that_is_past_is_refused_with_the_present_one():
    with pytest.raises(UsageError, match=r"is past\. It is now Fri 2027-01-08 10:02 CET"):
        first_time("today at 9", "Europe/Berlin", FRIDAY)


WORDS = """every each at on in and to , - day days weekday month week the last 1st 31 0 5 1.5 60 ² ٣
9999999 07:30 24:00 pm noon mon fri minutes h a tomorrow daily @daily * */0 */7 1-5 L LW 5#2 5L
2027-02-30 9999-12-31 0001-01-01T00:00+23:00 2028-02-29 march night other of year
from between except months weeks hours 3 quarterly"""
CRON = st.sampled_from(
    ["*", "0", "2", "30", "31", "*/7", "1-5", "L", "5#5", "²L", "L,1/2", "9" * 30]
)
PHRASES = st.one_of(
    st.text(max_size=30),
    st.lists(CRON, min_size=5, max_size=5).map(" ".join),
    st.tuples(
        st.sampled_from(["", "every", "every day at", "in", "monthly on"]),
        st.lists(st.sampled_from(WORDS.split()), max_size=4).map(" ".join),
    ).map(" ".join),
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(PHRASES)
def test_any_text_gives_a_time_ahead_or_a_clear_error(phrase):
    for read in (
        lambda: rule(phrase, "Europe/Berlin").after(FRIDAY),
        lambda: first_time(phrase, "Europe/Berlin", FRIDAY)[0],
    ):
        try:
            assert read() > FRIDAY
        except UsageError as error:
            assert phrase in str(error)


def test_every_other_week_keeps_its_weeks_through_missed_runs_and_daylight_saving():
    found = rule("every other tuesday at 9", "Europe/Berlin")
    last = datetime(2027, 3, 2, 9, tzinfo=BERLIN).timestamp()
    back = datetime(2027, 3, 31, tzinfo=BERLIN).timestamp()
    assert found.after(back, last) == datetime(2027, 4, 13, 9, tzinfo=BERLIN).timestamp()


@pytest.mark.parametrize("phrase", ["quarterly at 9", "every 3 months on the 1st at 9"])
def test_months_that_divide_a_year_keep_to_the_calendar(phrase):
    assert times(phrase, FRIDAY, 2, form="%m-%d %H") == "04-01 09, 07-01 09"
