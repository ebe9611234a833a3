//! The `cotenant` binary.

fn main() -> std::process::ExitCode {
    cotenant::main()
}
