//! Implements `load`, which loads images into the clusters of a kept run.

use std::path::PathBuf;
use std::sync::Arc;

use super::print_line;
use crate::cluster::{Cluster, Environment, Power};
use crate::docker::archive::{self, ImageArchive};
use crate::docker::{Engine, export_image};
use crate::error::{Error, Result};
use crate::host::blocking;
use crate::spec::Capability;

/// Besides its own names, every archive gets a tag made from its image's key. These images have no key, so they use
/// this placeholder.
const PLACEHOLDER_KEY: &str = "loaded";

/// Loads `images` into the clusters in `names`, or into every kind cluster of the run if `names` is empty.
pub async fn load(run: &str, images: &[String], names: &[String], offline: bool) -> Result<()> {
    let engine = Engine::connect().await?;
    let env = Environment::attach(run, engine.clone()).await?;
    let clusters = select_clusters(&env, names)?;
    let mut archives = Vec::new();
    for image in images {
        archives.push(to_archive(image, &engine, offline).await?);
    }
    for cluster in clusters {
        cluster.load(&archives).await?;
        cluster.require_images(archives.clone());
        env.save()?;
        print_line(format!("loaded into {}: {}", cluster.name, images.join(", ")));
    }
    Ok(())
}

fn select_clusters<'a>(env: &'a Environment, names: &[String]) -> Result<Vec<&'a Arc<Cluster>>> {
    let mut clusters = names.iter().map(|name| env.cluster(name)).collect::<Result<Vec<_>>>()?;
    if names.is_empty() {
        env.run_network()?;
        clusters.extend(env.clusters().filter(|cluster| cluster.has(Capability::Pods)));
    }
    for cluster in &clusters {
        if cluster.control_plane_for(Capability::Pods)?.power() != Power::Running {
            return Err(Error::input(format!(
                "cluster {} is not running; name the others with --cluster",
                cluster.name
            )));
        }
    }
    Ok(clusters)
}

async fn to_archive(image: &str, engine: &Engine, offline: bool) -> Result<ImageArchive> {
    let architecture = engine.info.architecture.clone();
    if archive::looks_like_file(image) {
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
            archive::retag(PLACEHOLDER_KEY, &path, &names, Some(&architecture))
        })
        .await;
    }
    let image = engine.obtain(image, offline, &print_line).await?;
    export_image(engine, PLACEHOLDER_KEY, image, Some(&architecture)).await
}
