//! What the tests of this package share.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the package is inside the workspace")
}

/// The directory with `hubspoke` and `hubspoke-controllers`, freshly built: `cargo test` builds no other package's binary.
pub fn binaries() -> &'static Path {
    static DIR: OnceLock<PathBuf> = OnceLock::new();
    DIR.get_or_init(|| {
        let test = std::env::current_exe().expect("the test knows its own path");
        let dir = test.ancestors().nth(2).expect("the test is in TARGET/PROFILE/deps");
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .args(["build", "--quiet", "--workspace", "--bins", "--target-dir"])
            .arg(dir.join(".."))
            .current_dir(repository());
        cargo.args(dir.ends_with("release").then_some("--release"));
        // Build scripts watch these, and would run again for every switch between this build and the outer one.
        let describes_this_package =
            |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
        for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(describes_this_package) {
            cargo.env_remove(name);
        }
        assert!(cargo.status().is_ok_and(|status| status.success()), "`cargo build --workspace --bins` failed");
        dir.to_owned()
    })
}

/// Where a test's reports and evidence go.
pub fn out(name: &str) -> PathBuf {
    repository().join("hubspoke-out/tests").join(name.replace("::", "-"))
}
