//! Fuzzes one parser with libFuzzer, for example for 300 seconds: `tests/fuzz/run html 300`.
#![no_main]

use std::sync::LazyLock;

static CHECK: LazyLock<fn(&[u8])> = LazyLock::new(|| scrape::fuzz::check(&std::env::var("PARSER").unwrap_or_default()));

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHECK(input));
