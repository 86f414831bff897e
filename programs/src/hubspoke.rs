fn main() -> std::process::ExitCode {
    hubspoke::cli::main()
}
