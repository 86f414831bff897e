//! Installs Debian packages into a root file system, which is the base of an image that has `packages`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Stdio;

use tokio::process::Command;

use super::archive::{cached_path, mark_used, unfinished_file};
use crate::error::{Context, Error, Result};
use crate::host::Lock;

const DEBIAN_RELEASE: &str = "trixie";
const LEFT_OUT: [&str; 3] = ["/usr/share/man/*", "/usr/share/locale/*", "/usr/share/doc/*"];

/// Returns the path of a tar archive in the cache.
pub async fn root_file_system(packages: &[String], architecture: &str, progress: impl Fn(String)) -> Result<PathBuf> {
    let sorted: BTreeSet<&str> = packages.iter().map(String::as_str).collect();
    let list = Vec::from_iter(sorted).join(",");
    let path = cached_path(&format!("packages {DEBIAN_RELEASE} {architecture} {list}"))?;
    if !path.exists() {
        let _lock =
            Lock::wait_for("packages", || progress("waiting for another process to install packages".into())).await?;
        if !path.exists() {
            progress(format!("installing the Debian packages [{list}]; this happens once and takes about a minute"));
            let archive = unfinished_file()?;
            install(&list, architecture, archive.reopen().environment("cannot write an image")?).await?;
            archive.persist(&path).environment("cannot write an image")?;
        }
    }
    mark_used(&path);
    Ok(path)
}

async fn install(list: &str, architecture: &str, archive: std::fs::File) -> Result<()> {
    let mut mmdebstrap = Command::new("mmdebstrap");
    mmdebstrap.args(["--variant=essential", "--skip=output/dev", "--architectures", architecture]);
    mmdebstrap.args(LEFT_OUT.map(|pattern| format!("--dpkgopt=path-exclude={pattern}")));
    mmdebstrap.arg("--dpkgopt=path-include=/usr/share/doc/*/copyright");
    mmdebstrap.args((!list.is_empty()).then(|| format!("--include={list}"))).args([DEBIAN_RELEASE, "-"]);
    let started = mmdebstrap.stdin(Stdio::null()).stdout(archive).stderr(Stdio::piped()).kill_on_drop(true).spawn();
    let remedy = "`packages` needs mmdebstrap; install it, or give a finished image with --image";
    let output = started.environment(remedy)?.wait_with_output().await.environment(remedy)?;
    if output.status.success() {
        return Ok(());
    }
    let printed = String::from_utf8_lossy(&output.stderr);
    let errors = Vec::from_iter(printed.lines().filter(|line| !line.starts_with("I: "))).join("\n");
    Err(Error::environment(format!("cannot install the Debian packages [{list}]:\n{errors}")))
}
