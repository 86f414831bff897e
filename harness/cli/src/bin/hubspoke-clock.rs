//! The program that shifts the wall clock of processes in a node.

fn main() -> std::process::ExitCode {
    // This keeps the marker in the file, where the CLI reads the program's version.
    std::hint::black_box(hubspoke::PROGRAM_MARKER);
    hubspoke_clock::main()
}
