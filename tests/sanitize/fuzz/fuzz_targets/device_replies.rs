//! Gives libFuzzer's inputs to `farside_fuzz::device::replies`.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| farside_fuzz::device::replies(data));
