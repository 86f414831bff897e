//! The program that shifts the wall clock of processes in a node.

fn main() -> std::process::ExitCode {
    hubspoke_clock::main()
}
