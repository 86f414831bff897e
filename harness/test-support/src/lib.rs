//! Tells the integration tests of `hubspoke-cli` where the repository, the built programs and their output are.

use std::path::{Path, PathBuf};

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this package is two levels below the root")
}

/// The directory with the programs of `hubspoke-cli`. Cargo builds them before that package's integration tests.
pub fn binaries() -> PathBuf {
    let test = std::env::current_exe().expect("the test knows its own path");
    test.ancestors().nth(2).expect("the test is in TARGET/PROFILE/deps").to_owned()
}

/// The program of one of `hubspoke-cli`'s examples. Cargo builds them for a test run, unless `--test` selects a target.
pub fn example(name: &str) -> PathBuf {
    let program = binaries().join("examples").join(name);
    assert!(program.is_file(), "{} is missing; run `cargo build --workspace --examples`", program.display());
    program
}

/// The directory for a test's reports and evidence.
pub fn out(name: &str) -> PathBuf {
    repository().join("hubspoke-out/tests").join(name.replace("::", "-"))
}
