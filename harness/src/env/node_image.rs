//! Chooses the node image, and builds one from packages where no registry is to be had.

use std::process::Stdio;

use crate::embedded;
use crate::engine::{Container, Engine, Image, Sandbox, stream_of};
use crate::error::{Context, Error, Result};
use crate::host::{self, Lock};

/// From 1.35 the kubelet refuses cgroup v1 by default.
const KUBERNETES: &str = "1.34.3";
const OFFICIAL: &str = "kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48";
const REPOSITORY: &str = "hubspoke/node";
pub const BUILD_TOOLS: [&str; 2] = ["mmdebstrap", "micromamba"];

/// The built or the official image, if the engine has one.
pub async fn present(engine: &Engine) -> Result<Option<Image>> {
    match engine.image(&format!("{REPOSITORY}:{}", built_tag())).await? {
        Some(built) => Ok(Some(built)),
        None => Ok(engine.image(OFFICIAL).await?),
    }
}

pub async fn obtain(engine: &Engine, chosen: Option<&str>, offline: bool, progress: &impl Fn(String)) -> Result<Image> {
    if let Some(reference) = chosen {
        return engine.obtain(reference, offline, progress).await.environment("--node-image");
    }
    if let Some(image) = present(engine).await? {
        return Ok(image);
    }
    if !offline {
        let remedy = "no node image (with no registry, pass --offline to build one from packages)";
        return engine.obtain(OFFICIAL, false, progress).await.environment(remedy);
    }
    let waiting = || progress("waiting for another process to build the node image".into());
    let _turn = Lock::any_of(&["node-image".into()], waiting).await?;
    if present(engine).await?.is_none() {
        progress("building the node image from packages; this happens once and takes a few minutes".into());
        build(engine).await.map_err(|error| error.within("cannot build the node image"))?;
    }
    present(engine).await?.ok_or_else(|| Error::Environment("the node image was removed as it was built".into()))
}

fn built_tag() -> String {
    let recipe = |name: &str| name.starts_with("fixtures/node/") && !name.starts_with("fixtures/node/boot/");
    format!("v{KUBERNETES}-{}", embedded::fingerprint(recipe))
}

/// The final tag appears only with the last step, so a killed build leaves nothing that a later run would use.
async fn build(engine: &Engine) -> Result<()> {
    if let Some(tool) = BUILD_TOOLS.iter().find(|tool| host::find_program(tool).is_none()) {
        return Err(Error::Environment(format!(
            "{tool} is not on PATH. Install it, or pass --node-image, or drop --offline to pull the official image"
        )));
    }
    let sandbox = Sandbox::new(engine.clone())?;
    // Not in the private cache: apt and an unprivileged mmdebstrap work as other users.
    let work = tempfile::Builder::new().prefix("hubspoke-node-").tempdir().environment("no temporary directory")?;
    let open = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    std::fs::set_permissions(work.path(), open).environment("cannot open up the build directory")?;
    let mut assemble = tokio::process::Command::new("bash");
    assemble.arg(embedded::root()?.join("fixtures/node/rootfs.sh")).arg(work.path()).arg(KUBERNETES);
    let output = assemble.stdin(Stdio::null()).kill_on_drop(true).output().await.environment("cannot run bash")?;
    if !output.status.success() {
        let printed = [output.stdout, output.stderr].concat();
        return Err(Error::Environment(format!(
            "installing its packages failed:\n{}",
            String::from_utf8_lossy(&printed)
        )));
    }

    let unfinished = format!("{REPOSITORY}:unfinished");
    engine.import(stream_of(work.path().join("base.tar")).await?, &unfinished, &[]).await?;
    let builder = Container { engine: engine.clone(), name: format!("hubspoke-{}-builder", sandbox.id) };
    builder.create_builder(&sandbox, &unfinished).await?;
    builder.upload_archive(stream_of(work.path().join("extra.tar")).await?).await?;
    builder.start().await?;
    builder.shell("bash /opt/staged/finish.sh", &[]).await?;
    // Not a commit, which would hand the run's labels to the image and so to every container made from it.
    let entrypoint = r#"ENTRYPOINT ["env", "container=docker", "/usr/local/bin/entrypoint", "/lib/systemd/systemd"]"#;
    engine.import(builder.export(), &format!("{REPOSITORY}:{}", built_tag()), &[entrypoint]).await?;
    sandbox.remove().await?;
    Ok(engine.remove_image(&unfinished).await?)
}
