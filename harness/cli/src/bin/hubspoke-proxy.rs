//! The program that runs in front of a node's API server.

fn main() -> std::process::ExitCode {
    // This keeps the marker in the file, where the CLI reads the program's version.
    std::hint::black_box(hubspoke::PROGRAM_MARKER);
    hubspoke_proxy::server::main()
}
