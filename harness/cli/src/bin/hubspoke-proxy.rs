//! The program that runs in front of a node's API server.

fn main() -> std::process::ExitCode {
    hubspoke_proxy::server::main()
}
