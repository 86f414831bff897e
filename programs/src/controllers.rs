fn main() -> std::process::ExitCode {
    hubspoke_controllers::main()
}
