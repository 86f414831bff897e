//! Chooses the node image, and builds one from packages when no registry is reachable.

use std::process::Stdio;

use serde::{Deserialize, Serialize};

use crate::docker::{Container, Engine, Image, Sandbox, stream_file};
use crate::embedded;
use crate::error::{Context, Error, Result};
use crate::host::{self, Lock};
use crate::options::Options;
use crate::spec::KubernetesVersion;

const REPOSITORY: &str = "hubspoke/node";

/// The image of one cluster's node.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct NodeImage {
    pub image: Image,
    /// The Kubernetes version that the cluster asks for, if any.
    pub kubernetes: Option<KubernetesVersion>,
    /// The version that the image must have. `None` for a `--node-image` that names no version.
    pub expected: Option<KubernetesVersion>,
}

/// The sources of the node image for one minor version of Kubernetes.
struct Release {
    /// kind's published image, by tag and digest.
    official: &'static str,
    /// The newest patch version that conda-forge has, if it has any.
    packaged: Option<&'static str>,
}

/// One release for each version in [`KubernetesVersion::all`].
const RELEASES: [Release; 9] = [
    Release {
        official: "kindest/node:v1.29.14@sha256:8703bd94ee24e51b778d5556ae310c6c0fa67d761fae6379c8e0bb480e6fea29",
        packaged: Some("1.29.4"),
    },
    Release {
        official: "kindest/node:v1.30.13@sha256:397209b3d947d154f6641f2d0ce8d473732bd91c87d9575ade99049aa33cd648",
        packaged: Some("1.30.3"),
    },
    Release {
        official: "kindest/node:v1.31.14@sha256:6f86cf509dbb42767b6e79debc3f2c32e4ee01386f0489b3b2be24b0a55aac2b",
        packaged: Some("1.31.4"),
    },
    Release {
        official: "kindest/node:v1.32.11@sha256:5fc52d52a7b9574015299724bd68f183702956aa4a2116ae75a63cb574b35af8",
        packaged: Some("1.32.3"),
    },
    Release {
        official: "kindest/node:v1.33.7@sha256:d26ef333bdb2cbe9862a0f7c3803ecc7b4303d8cea8e814b481b09949d353040",
        packaged: Some("1.33.4"),
    },
    Release {
        official: "kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48",
        packaged: Some("1.34.3"),
    },
    Release {
        official: "kindest/node:v1.35.8@sha256:07b2536e30b803ed61d1677a79df6115f798ce64c80f9e22f6ed45afd09323c0",
        packaged: None,
    },
    Release {
        official: "kindest/node:v1.36.4@sha256:099e049362a1526b2db71494e1947aae99bd16290d7c895f2b7ea312e3cbfaed",
        packaged: None,
    },
    Release {
        official: "kindest/node:v1.37.0@sha256:a1ed56cfb0e7b93589bdf97c8cd566405a265939e3620fc4f5de89adff580ae5",
        packaged: None,
    },
];

fn release(version: KubernetesVersion) -> Result<&'static Release> {
    let unknown = || Error::input(format!("Kubernetes {version} needs `--node-image {version}=IMAGE`"));
    RELEASES.get(usize::from(version.minor() - KubernetesVersion::OLDEST.minor())).ok_or_else(unknown)
}

/// The image built from packages, or else the official image, if the engine already has either.
async fn present(engine: &Engine, version: KubernetesVersion) -> Result<Option<Image>> {
    let Release { official, packaged } = release(version)?;
    for name in packaged.map(built_name).into_iter().chain([official.to_string()]) {
        if let Some(image) = engine.image(&name).await? {
            return Ok(Some(image));
        }
    }
    Ok(None)
}

/// Whether [`obtain`] would build an image from packages.
pub async fn has_to_build(engine: &Engine, named: Option<KubernetesVersion>, options: &Options) -> Result<bool> {
    let may_build = options.offline && options.chosen_node_image(named).is_none();
    Ok(may_build && present(engine, named.unwrap_or(KubernetesVersion::DEFAULT)).await?.is_none())
}

/// Returns the node image for a cluster that names that version, or none. It is pulled or built if the engine does not
/// have it.
pub async fn obtain(
    engine: &Engine,
    named: Option<KubernetesVersion>,
    options: &Options,
    progress: &impl Fn(String),
) -> Result<Image> {
    if let Some(reference) = options.chosen_node_image(named) {
        return engine.obtain(reference, options.offline, progress).await.environment("--node-image");
    }
    let version = named.unwrap_or(KubernetesVersion::DEFAULT);
    if let Some(image) = present(engine, version).await? {
        return Ok(image);
    }
    let Release { official, packaged } = release(version)?;
    if !options.offline {
        let remedy = "no node image (with no registry, pass --offline to build one from packages)";
        return engine.obtain(official, false, progress).await.environment(remedy);
    }
    let packaged = packaged.ok_or_else(|| {
        Error::environment(format!(
            "offline, the node image of Kubernetes {version} cannot be built. Load {official} into Docker and pass \
             `--node-image {version}=IMAGE`, or drop --offline"
        ))
    })?;
    let waiting = || progress("waiting for another process to build a node image".into());
    let _lock = Lock::wait_for("node-image", waiting).await?;
    if present(engine, version).await?.is_none() {
        progress(format!(
            "building the node image of {version} from packages; this happens once and takes a few minutes"
        ));
        build(engine, packaged).await.map_err(|error| error.within("cannot build the node image"))?;
    }
    present(engine, version).await?.ok_or_else(|| Error::environment("the node image was removed as it was built"))
}

/// The programs that building a node image needs on PATH.
pub fn build_tools() -> Vec<&'static str> {
    let mut tools = vec!["mmdebstrap", "micromamba"];
    if !rustix::process::geteuid().is_root() {
        // mmdebstrap needs this to create files for several users. It is in Debian's package `uidmap`.
        tools.push("newuidmap");
    }
    tools
}

fn built_name(packaged: &str) -> String {
    // The files in `boot` are written into a node when it starts, and are not part of the image.
    let recipe = embedded::hash_of_node_files(|name| !name.starts_with("boot/"));
    format!("{REPOSITORY}:v{packaged}-{recipe}")
}

/// The final tag appears only with the last step, so a killed build leaves nothing that a later run would use.
async fn build(engine: &Engine, packaged: &str) -> Result<()> {
    if let Some(tool) = build_tools().into_iter().find(|tool| host::find_program(tool).is_none()) {
        return Err(Error::environment(format!(
            "{tool} is not on PATH. Install it, or pass --node-image, or drop --offline to pull the official image"
        )));
    }
    let sandbox = Sandbox::new(engine.clone())?;
    // The cache directory is private, and apt and an unprivileged mmdebstrap run as other users.
    let work = tempfile::Builder::new().prefix("hubspoke-node-").tempdir().environment("no temporary directory")?;
    let open = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    std::fs::set_permissions(work.path(), open).environment("cannot make the build directory readable")?;
    let mut assemble = tokio::process::Command::new("bash");
    let script = embedded::root()?.join(embedded::NODE_DIR).join("rootfs.sh");
    assemble.arg(script).arg(work.path()).arg(packaged);
    let output = assemble.stdin(Stdio::null()).kill_on_drop(true).output().await.environment("cannot run bash")?;
    if !output.status.success() {
        let printed = [output.stdout, output.stderr].concat();
        return Err(Error::environment(format!(
            "installing its packages failed:\n{}",
            String::from_utf8_lossy(&printed)
        )));
    }

    let unfinished = format!("{REPOSITORY}:unfinished");
    engine.import(stream_file(work.path().join("base.tar")).await?, &unfinished, &[]).await?;
    let builder = Container { engine: engine.clone(), name: format!("hubspoke-{}-builder", sandbox.id) };
    builder.create_builder(&sandbox, &unfinished, "/scratch").await?;
    builder.upload_archive(stream_file(work.path().join("extra.tar")).await?).await?;
    builder.start().await?;
    builder.shell("bash /opt/staged/finish.sh", &[]).await?;
    // `docker commit` would copy the run's labels to the image, and from there to every container made from it.
    let entrypoint = r#"ENTRYPOINT ["env", "container=docker", "/usr/local/bin/entrypoint", "/lib/systemd/systemd"]"#;
    engine.import(builder.export(), &built_name(packaged), &[entrypoint]).await?;
    sandbox.remove().await?;
    Ok(engine.remove_image(&unfinished).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A new tag makes every offline user build the image again. Update this one only when the node's files change.
    #[test]
    fn the_built_image_keeps_its_tag() {
        assert_eq!(built_name("1.34.3"), "hubspoke/node:v1.34.3-64f5467bc623");
    }

    #[test]
    fn each_version_has_its_own_release() {
        for version in KubernetesVersion::all() {
            let Release { official, packaged } = release(version).unwrap();
            assert!(official.starts_with(&format!("kindest/node:v{version}.")), "{official}");
            assert_eq!(packaged.is_some(), version <= KubernetesVersion::DEFAULT);
            assert!(packaged.is_none_or(|packaged| packaged.starts_with(&format!("{version}."))), "{packaged:?}");
        }
    }
}
