//! The `hubspoke` command line.

fn main() -> std::process::ExitCode {
    hubspoke::cli::main()
}
