//! The time that `--at` asks about.

use azcni_ledger::history::UnixMillis;
use jiff::Timestamp;

const REMEDY: &str = "give a time with its zone, such as 2026-03-01T14:30:00Z or 2026-03-01T15:30:00+01:00, or an age, such as 90m or 3days";

/// A time in whole seconds stands for all of that second, since logs and our own table cut the
/// rest off. A lease is then found at the very time that is shown for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    pub first: UnixMillis,
    pub last: UnixMillis,
}

impl Moment {
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::parse_at(text, UnixMillis::now())
    }

    pub fn parse_at(text: &str, now: UnixMillis) -> Result<Self, String> {
        let (millis, width) = match text.parse::<Timestamp>() {
            Ok(time) => {
                let width = if text.contains(['.', ',']) { 0 } else { 999 };
                (u64::try_from(time.as_millisecond()).unwrap_or(0), width)
            }
            Err(_) => {
                let age = azcni_config::flags::duration(text.trim_end_matches(" ago"));
                let age = age.map_err(|_| REMEDY)?.as_millis().try_into().unwrap_or(u64::MAX);
                (now.0.saturating_sub(age), 0)
            }
        };
        // The user's clock may be a little ahead of the node's.
        if millis > now.0.saturating_add(60_000) {
            return Err(format!("that is in the future: by this node's clock it is {}", show(now)));
        }
        Ok(Self { first: UnixMillis(millis), last: UnixMillis(millis + width) })
    }
}

fn timestamp(time: UnixMillis) -> Timestamp {
    let millis = time.0.try_into().unwrap_or(i64::MAX);
    Timestamp::from_millisecond(millis).unwrap_or(Timestamp::MAX)
}

/// RFC 3339, in whole seconds.
pub fn show(time: UnixMillis) -> String {
    format!("{:.0}", timestamp(time))
}

/// RFC 3339, to the millisecond.
pub fn show_exactly(time: UnixMillis) -> String {
    format!("{:.3}", timestamp(time))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2026-03-01T14:30:00Z.
    const THEN: u64 = 1_772_375_400_000;

    fn parse(text: &str) -> Result<(u64, u64), String> {
        Moment::parse_at(text, UnixMillis(THEN + 7_200_000)).map(|it| (it.first.0, it.last.0))
    }

    #[test]
    fn a_time_may_have_any_zone_or_be_an_age() {
        for text in
            ["2026-03-01T14:30:00Z", "2026-03-01t15:30:00+01:00", "2026-03-01 09:30:00-05:00"]
        {
            assert_eq!(parse(text), Ok((THEN, THEN + 999)), "{text}");
        }
        for text in ["2026-03-01T14:30:00.000999Z", "2h", "120m ago"] {
            assert_eq!(parse(text), Ok((THEN, THEN)), "{text}");
        }
        assert_eq!(parse("99999999999y"), Ok((0, 0)));
        assert_eq!(show(UnixMillis(THEN + 999)), "2026-03-01T14:30:00Z");
        assert_eq!(show_exactly(UnixMillis(THEN + 50)), "2026-03-01T14:30:00.050Z");
    }

    #[test]
    fn a_time_with_no_zone_or_in_the_future_or_an_age_that_overflows_is_refused() {
        assert_eq!(parse("18446744073709551615s1000000000ns"), Err(REMEDY.into()));
        assert_eq!(parse("2026-03-01T14:30:00"), Err(REMEDY.into()));
        assert!(parse("2026-03-02T00:00:00Z").unwrap_err().contains("future"));
    }
}
