#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| cotenant::fuzzing::runner_output(input));
