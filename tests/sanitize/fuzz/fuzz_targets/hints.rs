//! Gives libFuzzer's inputs to `farside_fuzz::hints::fuzz`.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| farside_fuzz::hints::fuzz(data));
