//! A test target that makes a test of each scenario in the directory `tests`. `TRIALS_SET=KEY=VALUE` sets a param.
//!
//! The integration tests run this program to test `test_directory`.

use std::process::ExitCode;

fn main() -> ExitCode {
    let mut options = hubspoke::Options::new();
    if let Some((key, value)) = std::env::var("TRIALS_SET").unwrap_or_default().split_once('=') {
        options = options.set(key, value);
    }
    hubspoke::test_directory("tests", &options)
}
