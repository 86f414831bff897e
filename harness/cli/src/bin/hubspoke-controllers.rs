//! The program that runs in the bundled stack's pods.

fn main() -> std::process::ExitCode {
    // This keeps the marker in the file, where the CLI reads the program's version.
    std::hint::black_box(hubspoke::PROGRAM_MARKER);
    hubspoke_controllers::main()
}
