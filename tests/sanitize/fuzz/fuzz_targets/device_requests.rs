//! Gives libFuzzer's inputs to `farside_fuzz::device::requests`.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| farside_fuzz::device::requests(data));
