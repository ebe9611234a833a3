#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| cotenant_proxy::fuzzing::kafka_wire(input));
