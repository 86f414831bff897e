//! Chooses the node image, and builds one from packages where no registry is to be had.

use std::process::Stdio;

use bollard::models::{ContainerCreateBody, HostConfig, ImageInspect};

use super::node::labelled_volume;
use crate::embedded;
use crate::engine::{Container, Engine, Sandbox, stream_of};
use crate::error::{Context, Error, Result};
use crate::host::{self, Lock};

/// From 1.35 the kubelet refuses cgroup v1 by default.
const KUBERNETES: &str = "1.34.3";
const OFFICIAL: &str = "kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48";
const REPOSITORY: &str = "hubspoke/node";
pub const BUILD_TOOLS: [&str; 2] = ["mmdebstrap", "micromamba"];

#[derive(Clone)]
pub struct NodeImage {
    pub reference: String,
    pub id: String,
    pub entrypoint: Vec<String>,
}

impl NodeImage {
    fn of(reference: &str, image: ImageInspect) -> Self {
        let config = image.config.unwrap_or_default();
        let entrypoint = config.entrypoint.into_iter().chain(config.cmd).flatten().collect();
        Self { reference: reference.into(), id: image.id.unwrap_or_default(), entrypoint }
    }

    /// The built or the official image, if the engine has one.
    pub async fn present(engine: &Engine) -> Result<Option<Self>> {
        for reference in [&format!("{REPOSITORY}:{}", built_tag()), OFFICIAL] {
            if let Some(image) = engine.image(reference).await? {
                return Ok(Some(Self::of(reference, image)));
            }
        }
        Ok(None)
    }

    pub async fn obtain(
        engine: &Engine,
        chosen: Option<&str>,
        offline: bool,
        progress: &impl Fn(String),
    ) -> Result<Self> {
        if let Some(reference) = chosen {
            let image = engine.obtain(reference, offline, progress).await;
            return Ok(Self::of(reference, image.map_err(|error| error.within("--node-image"))?));
        }
        if let Some(image) = Self::present(engine).await? {
            return Ok(image);
        }
        if !offline {
            let remedy = "no node image (with no registry, pass --offline to build one from packages)";
            let image = engine.obtain(OFFICIAL, false, progress).await.map_err(|error| error.within(remedy))?;
            return Ok(Self::of(OFFICIAL, image));
        }
        let waiting = || progress("waiting for another process to build the node image".into());
        let _turn = Lock::any_of(&["node-image".into()], waiting).await?;
        if Self::present(engine).await?.is_none() {
            progress("building the node image from packages; this happens once and takes a few minutes".into());
            build(engine).await.map_err(|error| error.within("cannot build the node image"))?;
        }
        Self::present(engine)
            .await?
            .ok_or_else(|| Error::Environment("the node image was removed as it was built".into()))
    }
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
    let host_config = HostConfig {
        network_mode: Some("none".into()),
        // containerd mounts each layer that it unpacks.
        cap_add: Some(vec!["SYS_ADMIN".into()]),
        security_opt: Some(vec!["seccomp=unconfined".into(), "apparmor=unconfined".into()]),
        mounts: Some(vec![labelled_volume(&sandbox, "/scratch")]),
        ..Default::default()
    };
    builder
        .create(ContainerCreateBody {
            image: Some(unfinished.clone()),
            cmd: Some(vec!["sleep".into(), "3600".into()]),
            labels: Some(sandbox.labels()),
            host_config: Some(host_config),
            ..Default::default()
        })
        .await?;
    builder.upload_archive(stream_of(work.path().join("extra.tar")).await?).await?;
    builder.start().await?;
    builder.shell("bash /opt/staged/finish.sh", &[]).await?;
    // Not a commit, which would hand the run's labels to the image and so to every container made from it.
    let entrypoint = r#"ENTRYPOINT ["env", "container=docker", "/usr/local/bin/entrypoint", "/lib/systemd/systemd"]"#;
    engine.import(builder.export(), &format!("{REPOSITORY}:{}", built_tag()), &[entrypoint]).await?;
    sandbox.remove().await?;
    engine.remove_image(&unfinished).await
}
