//! The program that runs in the bundled stack's pods.

fn main() -> std::process::ExitCode {
    hubspoke_controllers::main()
}
