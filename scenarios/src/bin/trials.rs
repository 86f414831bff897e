//! What a user's test target would be, for the directory `tests` and the `--set KEY=VALUE` in `TRIALS_SET`.

use std::process::ExitCode;

fn main() -> ExitCode {
    let mut options = hubspoke::Options::new();
    if let Some((key, value)) = std::env::var("TRIALS_SET").unwrap_or_default().split_once('=') {
        options = options.set(key, value);
    }
    hubspoke::test_directory("tests", &options)
}
