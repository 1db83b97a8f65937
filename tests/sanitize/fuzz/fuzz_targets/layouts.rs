//! Gives libFuzzer's inputs to `farside_fuzz::layouts::fuzz`.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| farside_fuzz::layouts::fuzz(data));
