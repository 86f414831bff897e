//! `load`: images for clusters that were left running.

use std::path::PathBuf;
use std::sync::Arc;

use super::say;
use crate::cluster::{Cluster, Environment, Power};
use crate::docker::Engine;
use crate::docker::archive::{self, Archive};
use crate::error::{Error, Result};
use crate::host::blocking;
use crate::spec::Capability;

/// Stands where an image's key would, in the tag that every archive has beside its own names.
const KEY: &str = "loaded";

/// With no `names`, into every kind cluster of the run.
pub async fn load(run: &str, images: &[String], names: &[String], offline: bool) -> Result<()> {
    let engine = Engine::connect().await?;
    let env = Environment::attach(run, engine.clone()).await?;
    let clusters = choose(&env, names)?;
    let mut archives = Vec::new();
    for image in images {
        archives.push(pack(image, &engine, offline).await?);
    }
    for cluster in clusters {
        cluster.load(&archives).await?;
        cluster.want(archives.clone());
        env.save()?;
        say(format!("loaded into {}: {}", cluster.name, images.join(", ")));
    }
    Ok(())
}

fn choose<'a>(env: &'a Environment, names: &[String]) -> Result<Vec<&'a Arc<Cluster>>> {
    let mut clusters = names.iter().map(|name| env.cluster(name)).collect::<Result<Vec<_>>>()?;
    if names.is_empty() {
        env.site()?;
        clusters.extend(env.clusters().filter(|cluster| cluster.has(Capability::ImageLoading)));
    }
    for cluster in &clusters {
        if cluster.control_plane_for(Capability::ImageLoading)?.power() != Power::Running {
            return Err(Error::input(format!(
                "cluster {} is not running; name the others with --cluster",
                cluster.name
            )));
        }
    }
    Ok(clusters)
}

async fn pack(image: &str, engine: &Engine, offline: bool) -> Result<Archive> {
    if archive::is_meant_as_file(image) {
        let path = PathBuf::from(image);
        return blocking(move || {
            let names = archive::names_in(&path)?;
            if names.is_empty() {
                let remedy = "make it with `docker save -o FILE NAME:TAG`";
                return Err(Error::input(format!(
                    "{} has no image with a name that pods could use; {remedy}",
                    path.display()
                )));
            }
            archive::retag(KEY, &path, &names)
        })
        .await;
    }
    let image = engine.obtain(image, offline, &say).await?;
    archive::of_image(engine, KEY, image).await
}
