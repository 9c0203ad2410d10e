use proptest::prelude::*;

use super::*;

/// Sun, 06 Nov 2033 08:49:37 GMT.
const NOW: u64 = 2_014_879_777;
const RATE_LIMITED: Option<Class> = Some(Class::RateLimited);

fn parse(status: u16, headers: &[(&str, &str)]) -> Announced {
    let headers =
        headers.iter().map(|(name, value)| (name.parse().unwrap(), value.as_bytes().try_into().unwrap())).collect();
    Announced::parse(status, &headers, || UNIX_EPOCH + Duration::from_secs(NOW))
}

/// The wait in seconds, to the millisecond.
fn wait(status: u16, headers: &[(&str, &str)]) -> Option<f64> {
    parse(status, headers).wait.map(|wait| (wait.as_secs_f64() * 1000.0).round() / 1000.0)
}

#[test]
fn retry_after_reads_seconds_and_every_date_form() {
    for (value, want) in [
        ("120", 120.0),
        (" 0.5 ", 0.5),
        ("7, 7", 7.0),
        ("Sun, 06 Nov 2033 08:49:47 GMT", 10.0),
        ("Sunday, 06-Nov-33 08:49:47 GMT", 10.0),
        ("Sun Nov  6 08:49:47 2033", 10.0),
        (&"9".repeat(400), CENTURY_SECONDS),
    ] {
        assert_eq!(wait(429, &[("retry-after", value)]), Some(want), "{value}");
    }
}

#[test]
fn a_past_or_unreadable_value_announces_nothing() {
    for value in ["0", "-3", "soon", "", "NaN", "inf", "Wed, 21 Oct 2015 07:28:00 GMT", "1746136938"] {
        assert_eq!(parse(404, &[("retry-after", value)]), Announced::default(), "{value}");
    }
}

#[test]
fn a_date_is_measured_by_the_servers_clock() {
    let headers = [("date", "Wed, 21 Oct 2015 07:28:00 GMT"), ("retry-after", "Wed, 21 Oct 2015 07:28:30 GMT")];
    assert_eq!(wait(503, &headers), Some(30.0));
}

#[test]
fn the_ratelimit_header_is_read_in_both_ietf_drafts() {
    for (value, remaining, want) in [
        (r#""default";r=0;t=50"#, 0, Some(50.0)),
        (r#""default"; r=7; t=50"#, 7, None),
        (r#""day";r=900;t=8000, "minute";r=0;t=12, "second";r=0;t=1"#, 0, Some(12.0)),
        ("limit=10, remaining=0, reset=10", 0, Some(10.0)),
        ("limit=10, remaining=4, reset=10", 4, None),
    ] {
        assert_eq!(parse(200, &[("ratelimit", value)]).remaining, Some(remaining), "{value}");
        assert_eq!(wait(200, &[("ratelimit", value)]), want, "{value}");
    }
    assert_eq!(wait(200, &[("ratelimit", r#""a";r=3;t=9"#), ("ratelimit", r#""b";r=0;t=4"#)]), Some(4.0));
}

#[test]
fn a_reset_may_be_seconds_or_a_time() {
    for (reset, want) in [
        ("9", 9.0),
        ("2033-11-06T08:49:47.123456Z", 10.123),
        ("2033-11-06T08:50Z", 23.0),
        (&format!("{}500", NOW + 9), 9.5),
        (&format!("{}.25", NOW + 9), 9.25),
    ] {
        assert_eq!(wait(200, &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", reset)]), Some(want), "{reset}");
    }
}

#[test]
fn request_quotas_of_model_apis_are_read() {
    for (reset, want) in [("6m0s", 360.0), ("1.5s", 1.5), ("20ms", 0.02), ("1h2m3.5s", 3723.5)] {
        let headers = [("x-ratelimit-remaining-requests", "0"), ("x-ratelimit-reset-requests", reset)];
        assert_eq!(wait(200, &headers), Some(want), "{reset}");
    }
    let headers = [
        ("anthropic-ratelimit-requests-remaining", "0"),
        ("anthropic-ratelimit-requests-reset", "2033-11-06T08:50:37Z"),
    ];
    assert_eq!(wait(429, &headers), Some(60.0));
}

#[test]
fn a_wait_in_milliseconds_wins_over_one_in_seconds() {
    for name in ["retry-after-ms", "x-ms-retry-after-ms"] {
        assert_eq!(wait(429, &[("retry-after", "2"), (name, "1250")]), Some(1.25));
    }
}

#[test]
fn retry_after_may_be_a_unix_time() {
    assert_eq!(wait(429, &[("retry-after", &(NOW + 40).to_string())]), Some(40.0));
}

#[test]
fn retry_after_holds_on_any_error_and_makes_a_4xx_rate_limited() {
    for (status, class) in [(418, RATE_LIMITED), (403, RATE_LIMITED), (500, None), (522, None)] {
        let want = Announced { wait: Some(Duration::from_secs(5)), class, ..Announced::default() };
        assert_eq!(parse(status, &[("retry-after", "5")]), want, "{status}");
    }
}

#[test]
fn some_successes_are_not_the_page_yet() {
    let retry_after = ("retry-after", "5");
    let want = Announced { wait: Some(Duration::from_secs(5)), class: RATE_LIMITED, ..Announced::default() };
    assert_eq!(parse(200, &[retry_after, ("mediawiki-api-error", "maxlag")]), want);
    assert_eq!(parse(200, &[retry_after, ("x-database-lag", "7")]), want);
    assert_eq!(parse(202, &[retry_after]), Announced { only_this_url: true, ..want });
    for (status, headers) in [(200, [retry_after]), (301, [retry_after]), (200, [("mediawiki-api-error", "badtitle")])]
    {
        assert_eq!(parse(status, &headers), Announced::default(), "{status} {headers:?}");
    }
}

#[test]
fn a_reset_does_not_apply_to_a_429_with_quota_remaining() {
    assert_eq!(wait(429, &[("x-ratelimit-remaining", "4000"), ("x-ratelimit-reset", "3000")]), None);
    assert_eq!(wait(429, &[("ratelimit-reset", "9")]), Some(9.0));
    assert_eq!(wait(429, &[("retry-after", "2"), ("ratelimit-reset", "9")]), Some(2.0));
}

#[test]
fn a_403_is_a_rate_limit_if_its_quota_or_its_body_says_so() {
    let reset = (NOW + 9).to_string();
    let spent = [("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", &reset)];
    assert_eq!((parse(403, &spent).class, wait(403, &spent)), (RATE_LIMITED, Some(10.0)));
    assert_eq!(parse(404, &spent).class, None);
    assert_eq!(parse(403, &[("x-ratelimit-remaining", "1")]).class, None);
    assert!(mentions_rate_limit(br#"{"message":"You have exceeded a secondary Rate Limit."}"#));
    assert!(!mentions_rate_limit(b"Access denied \xff"));
}

#[test]
fn a_meaningless_or_cached_quota_is_ignored() {
    let reset = ("x-ratelimit-reset", "60");
    for remaining in ["-1", "unlimited", ""] {
        assert_eq!(parse(200, &[("x-ratelimit-remaining", remaining), reset]), Announced::default(), "{remaining}");
    }
    assert_eq!(parse(200, &[("x-ratelimit-remaining", "0"), reset, ("age", "12")]), Announced::default());
}

#[test]
fn vendors_block_statuses_are_forbidden() {
    assert_eq!([999, 430].map(Class::of_status), [(Class::Forbidden, true); 2]);
}

/// Every header that the parser reads.
fn known_headers() -> Vec<&'static str> {
    let quotas = QUOTA_HEADERS.into_iter().flat_map(|(remaining, reset)| [remaining, reset]);
    let others = NOT_READY_HEADERS.into_iter().chain(["ratelimit", "date", "age"]);
    WAIT_HEADERS.into_iter().map(|(name, _)| name).chain(quotas).chain(others).collect()
}

/// Bytes of any sort, and values that are close to each of the shapes that the parser knows.
fn any_value() -> impl Strategy<Value = Vec<u8>> {
    let near_shapes = [
        "0",
        "[-+]?[0-9]{1,25}(\\.[0-9]{0,12})?([eE][-+]?[0-9]{1,3})?",
        "([0-9]{1,21}(\\.[0-9]{1,3})?(ns|ms|s|m|h|d|y)){1,4}",
        "(\"?[a-z]{0,3}\"?[;,] ?)?((r|t|remaining|reset|limit)=-?[0-9.e]{0,22}[;,]? ?){1,5}",
        "Sun, [0-3][0-9] Nov [0-9]{4} [0-2][0-9]:[0-6][0-9]:[0-6][0-9] GMT",
        "[-+]?[0-9]{4,6}-[01][0-9]-[0-3][0-9]T[0-2][0-9]:[0-6][0-9](:[0-6][0-9])?(Z|[-+][0-2][0-9]:00)",
    ];
    let near_shapes = near_shapes.map(|pattern| proptest::string::bytes_regex(pattern).unwrap().boxed());
    let any_bytes = proptest::collection::vec(prop_oneof![b' '..0x7f, 0x80..=0xffu8], 0..40).boxed();
    proptest::strategy::Union::new(near_shapes.into_iter().chain([any_bytes]))
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn any_headers_give_a_bounded_wait_or_none(
        status in proptest::sample::select(&[200, 202, 301, 403, 418, 429, 503, 999][..]),
        headers in proptest::collection::vec((proptest::sample::select(known_headers()), any_value()), 0..24),
    ) {
        let headers = headers.into_iter().map(|(name, value)| (name.parse().unwrap(), value.try_into().unwrap()));
        let announced = Announced::parse(status, &headers.collect(), || UNIX_EPOCH + Duration::from_secs(NOW));
        prop_assert!(announced.wait.is_none_or(|wait| !wait.is_zero() && wait.as_secs_f64() <= CENTURY_SECONDS));
        // A page is only ever taken for a failure together with a wait, or it would be retried at once.
        prop_assert!(status >= 400 || announced.class.is_none() || announced.wait.is_some());
    }
}
