//! Gives libFuzzer's inputs to `farside_fuzz::origin::fuzz`.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| farside_fuzz::origin::fuzz(data));
