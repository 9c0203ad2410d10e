//! Reads the one date in a text, with its time and offset if it has them, and writes it as ISO 8601.

use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::fmt::strtime;
use jiff::tz::{Offset, TimeZone};
use regex::{Captures, Regex, regex};

use crate::text::printable;

/// A longer text is prose, not a date.
const MAX_BYTES: usize = 200;
const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const MONTH: &str = "(?<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?\
    |oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)";
/// The zones that mail dates may name, in hours. Other abbreviations mean different zones in different places.
#[rustfmt::skip]
const ZONES: [(&str, i32); 12] = [
    ("Z", 0), ("UT", 0), ("UTC", 0), ("GMT", 0), ("EST", -5), ("EDT", -4), ("CST", -6), ("CDT", -5), ("MST", -7), ("MDT", -6),
    ("PST", -8), ("PDT", -7),
];

/// The ways to write a day. A text can fit several, as `03/04/2026` fits the last two.
static DAYS: LazyLock<[Regex; 6]> = LazyLock::new(|| {
    [
        "YEAR[-/.年] ?(?<month>[0-9]{1,2})[-/.月] ?DAY日?",
        "^YEAR(?<month>[0-9]{2})(?<day>[0-9]{2})",
        r"DAY(?:st|nd|rd|th|\.)?(?: of)?[-/ ]?MONTH\.?,?[-/ ]?YEAR",
        r"\bMONTH\.?[-/ ]?DAY(?:st|nd|rd|th)?(?:, ?|[-/ ])YEAR",
        "DAY[-/.] ?(?<month>[0-9]{1,2})[-/.] ?YEAR",
        "(?<month>[0-9]{1,2})[-/.] ?DAY[-/.] ?YEAR",
    ]
    .map(|form| {
        let form =
            form.replace("YEAR", "(?<year>[0-9]{4})").replace("DAY", "(?<day>[0-9]{1,2})").replace("MONTH", MONTH);
        Regex::new(&format!("(?i){form}")).expect("a valid pattern")
    })
});

static TIME: LazyLock<Regex> = LazyLock::new(|| {
    let clock =
        r"(?<hour>[0-9]{1,2})(?::(?<minute>[0-9]{2})(?::(?<second>[0-9]{2})(?:[.,](?<fraction>[0-9]{1,9}))?)?)?";
    // Chinese, Japanese and Korean name the part of the day before the time.
    let day_part = "(?:(?<day_part>[上中下]午|午[前後]|오[전후]|[早晚]上|傍晚|凌晨) ?)?";
    let half_day = r"(?: ?(?i:(?<half>[ap])(?:\. ?)?m\b\.?))?";
    let zone = r"(?: ?\(?(?<zone>Z|[A-Z]{2,5}|\Bz|utc|gmt)\b)?";
    let offset = "(?: ?(?<sign>[-+])(?<hours>[0-9]{1,2}):?(?<minutes>[0-9]{2})?)?";
    Regex::new(&format!("{day_part}{clock}{half_day}{zone}{offset}")).expect("a valid pattern")
});

/// Refuses a format that cannot read back a date that was written with it.
pub fn check_format(format: &str) -> Result<()> {
    let sample = Timestamp::constant(1_000_000_000, 0).to_zoned_datetime(TimeZone::UTC);
    let read_back = strtime::format(format, &sample).and_then(|text| with_format(&text, format));
    read_back.map(|_| ()).map_err(|cause| {
        anyhow!("that format cannot read a whole date ({}); write one such as %d/%m/%Y", printable(&cause.to_string()))
    })
}

pub fn read(text: &str, format: Option<&str>) -> Option<String> {
    let text = Some(text.trim()).filter(|text| text.len() <= MAX_BYTES)?.replace(char::is_whitespace, " ");
    if let Some(format) = format {
        return with_format(&text, format).ok();
    }
    match &readings(&text)[..] {
        [only] => Some(only.clone()),
        // Two older forms of HTTP dates have a short year, or the time before the year.
        [] => Some(Timestamp::try_from(httpdate::parse_http_date(&text).ok()?).ok()?.to_string()),
        _ => None,
    }
}

/// Whether this is a date as [`read`] writes it.
pub fn is_iso(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit()) && read(text, None).is_some_and(|written| written == text)
}

/// The formats that would each choose one reading of a text such as `03/04/2026`, day first and month first.
pub fn formats_for(text: &str) -> Option<[String; 2]> {
    let found = regex!(r"^([^0-9%]*)[0-9]{1,2}([-/.] ?)[0-9]{1,2}([-/.] ?)([0-9]{4}|[0-9]{2})(,? )?").captures(text)?;
    let year = if found[4].len() == 4 { "%Y" } else { "%y" };
    let space = found.get(5).map_or("", |space| space.as_str());
    let format =
        |first, second, time| format!("{}{first}{}{second}{}{year}{space}{time}", &found[1], &found[2], &found[3]);
    let times = ["", "%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p"];
    let mut pairs = times.into_iter().map(|time| [format("%d", "%m", time), format("%m", "%d", time)]);
    pairs.find(|pair| pair.iter().any(|format| with_format(text, format).is_ok()))
}

fn with_format(text: &str, format: &str) -> Result<String, jiff::Error> {
    let parsed = strtime::parse(format, text)?;
    if let Some(timestamp) = parsed.timestamp() {
        return Ok(timestamp.to_string());
    }
    let time = parsed.hour().map(|_| parsed.to_time()).transpose()?;
    Ok(iso(parsed.to_date()?, time, parsed.offset()))
}

/// The different dates that the text can mean. A reading must account for all of its digits.
fn readings(text: &str) -> Vec<String> {
    let reading = |form: &Regex| {
        let day = form.captures(text)?;
        let month = day["month"].to_lowercase();
        let named = MONTHS.iter().zip(1..).find(|(name, _)| month.starts_with(*name));
        let month = named.map_or_else(|| month.parse().ok(), |(_, number)| Some(number))?;
        let date = Date::new(day["year"].parse().ok()?, month, day["day"].parse().ok()?).ok()?;
        let before = &text[..day.get_match().start()];
        let after = &text[day.get_match().end()..];
        if before.ends_with(|c: char| c.is_ascii_digit()) || after.starts_with(|c: char| c.is_ascii_digit()) {
            return None;
        }
        // ISO 8601 may leave the colons out of a time, as in `T093000Z`.
        let with_colons = regex!("^T([0-9]{2})([0-9]{2})([0-9]{2})").replace(after, "T$1:$2:$3");
        let rest = format!("{before} | {with_colons}");
        let Some(clock) = TIME.captures(&rest) else { return Some(iso(date, None, None)) };
        let has_other_digits = rest[clock.get_match().end()..].contains(|c: char| c.is_ascii_digit());
        // In `9:00-10:00` the second time is not an offset. ISO 8601 has a T, and mail dates have no colon there.
        let range = regex!("(?i)[0-9m] ?-(?:[0-9]{1,2}:|[0-9]{1,2}(?:[^0-9]|$))");
        let may_be_range = clock.name("second").is_none() && !after.starts_with('T') && range.is_match(&rest);
        (!has_other_digits && !may_be_range).then_some(iso(date, Some(time(&clock)?), offset(&clock)?))
    };
    let mut readings: Vec<String> = DAYS.iter().filter_map(reading).collect();
    readings.dedup();
    readings
}

fn time(clock: &Captures) -> Option<Time> {
    let part = |name| clock.name(name).map_or("0", |digits| digits.as_str());
    let hour: i8 = part("hour").parse().ok()?;
    let day_part = clock.name("day_part").filter(|_| hour <= 12 && clock.name("minute").is_some());
    let hour = match clock.name("half").or(day_part).map(|half| half.as_str()) {
        Some("a" | "A" | "上午" | "早上" | "凌晨" | "午前" | "오전") if hour <= 12 => hour % 12,
        Some("p" | "P" | "下午" | "午後" | "오후") if (1..=12).contains(&hour) => hour % 12 + 12,
        None if clock.name("minute").is_some() => hour,
        _ => return None,
    };
    let nanoseconds = format!("{:0<9}", part("fraction")).parse().ok()?;
    Time::new(hour, part("minute").parse().ok()?, part("second").parse().ok()?, nanoseconds).ok()
}

/// The outer `None` means a zone that is not known, and the inner one that the time has none.
fn offset(clock: &Captures) -> Option<Option<Offset>> {
    let part = |name| clock.name(name).map_or(Some(0), |digits| digits.as_str().parse::<i32>().ok());
    let hours_of = |zone: &str| ZONES.iter().find(|(name, _)| name.eq_ignore_ascii_case(zone)).map(|(_, hours)| *hours);
    let zone = clock.name("zone").map(|zone| hours_of(zone.as_str()));
    let minutes = match (zone, clock.name("sign").map(|sign| sign.as_str())) {
        (None, None) => return Some(None),
        (Some(hours), None) => hours? * 60,
        (None | Some(Some(0)), Some(sign)) if part("hours")? <= 14 && part("minutes")? < 60 => {
            (part("hours")? * 60 + part("minutes")?) * if sign == "-" { -1 } else { 1 }
        }
        _ => return None,
    };
    Offset::from_seconds(minutes * 60).ok().map(Some)
}

fn iso(date: Date, time: Option<Time>, offset: Option<Offset>) -> String {
    let Some(time) = time else { return date.to_string() };
    let zone = match offset.map(|offset| offset.seconds() / 60) {
        None => String::new(),
        Some(0) => "Z".into(),
        Some(minutes) => {
            format!("{}{:02}:{:02}", if minutes < 0 { '-' } else { '+' }, minutes.abs() / 60, minutes.abs() % 60)
        }
    };
    format!("{date}T{time}{zone}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_with_one_reading_is_written_as_iso_8601() {
        for (expected, texts) in [
            (
                "2026-03-04",
                "2026-03-04|20260304|2026/3/4|2026年3月4日|March 4, 2026|4th of Mar. 2026|04-MAR-2026|Posted on Wed, Mar 4 2026.",
            ),
            ("2026-03-25", "25/03/2026|3/25/2026|25. 3. 2026"),
            ("2026-03-03", "03/03/2026"),
            ("2026-03-04T09:30:00", "2026-03-04 09:30|March 4, 2026 at 9:30 a.m.|9:30 AM, 4 March 2026"),
            ("2026-03-04T00:00:00", "4 March 2026, 12am|2026. 3. 4. 오전 12:00|2026/3/4 午前0:00"),
            (
                "2026-03-04T15:30:00",
                "2026-03-04 3:30 p. m.|2026年3月4日 下午3:30|2026/3/4 午後3:30|2026. 3. 4. 오후 3:30|2026/3/4 下午15:30",
            ),
            ("2026-03-04T09:30:00Z", "2026-03-04t09:30:00z|2026-03-04 09:30 utc"),
            ("2026-03-04T09:30:00.25Z", "2026-03-04T09:30:00.250+00:00"),
            (
                "2026-03-04T09:30:00Z",
                "Wed, 04 Mar 2026 09:30:00 GMT|Wednesday, 04-Mar-26 09:30:00 GMT|Wed Mar  4 09:30:00 2026|20260304T093000Z",
            ),
            (
                "2026-03-04T21:30:00-05:00",
                "4 Mar 2026 21:30 -0500 (EST)|March 4, 2026 9:30 PM EST|2026-03-04 21:30 GMT-5",
            ),
        ] {
            texts.split('|').for_each(|text| assert_eq!(read(text, None).as_deref(), Some(expected), "{text}"));
            assert!(is_iso(expected));
        }
    }

    #[test]
    fn nothing_is_guessed() {
        let texts = "03/04/2026|04.03.2026|25/03/26|March 4|March 2026|yesterday|2026-02-30|3-4 March 2026|1772616600|12026-03-04\
            |2026-03-04 to 2026-03-05|2026-03-04 09:30 IST|2026-03-04 25:00|2026-03-04 9:00-10:00|2026-03-04, 7 comments\
            |2026/3/4 晚上12:30|2026/3/4 下午3点半";
        for text in texts.split('|') {
            assert_eq!(read(text, None), None, "{text}");
            assert!(!is_iso(text));
        }
    }

    #[test]
    fn a_format_reads_exactly_that() {
        for (format, text, expected) in [
            ("%d/%m/%Y", "3/04/2026", Some("2026-04-03")),
            ("%d/%m/%Y", "2026-04-03", None),
            ("%m.%d.%y %H:%M %z", "03.04.26 09:30 +0530", Some("2026-03-04T09:30:00+05:30")),
            ("%s", "1772616600", Some("2026-03-04T09:30:00Z")),
        ] {
            check_format(format).unwrap();
            assert_eq!(read(text, Some(format)).as_deref(), expected, "{text}");
        }
        for format in ["", "%d/%m", "DD/MM/YYYY", "%Y-%m-%d %"] {
            assert!(check_format(format).is_err(), "{format}");
        }
        assert_eq!(formats_for("On 03/04/26 9:30").unwrap(), ["On %d/%m/%y %H:%M", "On %m/%d/%y %H:%M"]);
    }
}
