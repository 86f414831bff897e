//! Boots a kind cluster, up to the point where its pods have addresses, Services and DNS.
//!
//! Each way to boot is a list of [`BootAction`]s. The lists for a boot from a snapshot are in `snapshot`.

mod steps;

use std::path::Path;

use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::Timestamp;

pub(super) use steps::{apply, wait_for_api, wait_for_dns};

use super::backup::ClusterBackup;
use super::config::PreloadedImages;
use super::health::NodeComponent;
use super::saved::SavedCluster;
use super::snapshot::SavedWorkloads;
use super::{Cluster, Environment};
use crate::error::{Error, Result};

#[derive(Clone, Copy)]
pub(super) enum BootAction<'a> {
    /// Creates and starts a container, with new CAs.
    LaunchNew,
    /// Creates and starts a container, with the node image and the root CA of a saved cluster.
    LaunchSaved(&'a SavedCluster),
    /// Starts a container that was stopped.
    StartContainer,
    SaveEnvironment,
    /// Also lists the preloaded images, so it has to come before any action that starts etcd or installs addons.
    WaitForContainerd,
    ReapplyFaults,
    ExtractArchive(&'a Path),
    LoadProxyImage,
    LoadImages,
    /// Runs these actions in order, and loads the cluster's images at the same time.
    WhileLoadingImages(&'a [BootAction<'a>]),
    StartEtcd,
    RaiseEtcdRevision(&'a ClusterBackup),
    StartEtcdAndApiServer,
    StartOtherStaticPods,
    /// Points the kubelet at a closed port, so that it runs only static pods.
    DisconnectKubelet,
    /// Takes effect when the kubelet next restarts.
    ReconnectKubelet,
    WaitForApi,
    InstallAddons,
    LabelNode,
    InstallStorage,
    WaitForWorkloads(&'a SavedWorkloads),
    /// With a time, only a CoreDNS container that started after it counts.
    WaitForDns(Option<Timestamp>),
    /// Starts the health checks. The listed components may still restart.
    MarkRunning(&'a [NodeComponent]),
}

/// Boots a new node with empty storage and new CAs.
pub(super) async fn create(env: &Environment, cluster: &Cluster) -> Result<()> {
    use BootAction::*;
    let set_up = set_up_kubernetes(None);
    let actions = [
        LaunchNew,
        SaveEnvironment,
        WaitForContainerd,
        ReapplyFaults,
        LoadProxyImage,
        WhileLoadingImages(&set_up),
        MarkRunning(&[]),
    ];
    with_boot_log(cluster, run(env, cluster, &actions).await).await
}

/// Boots a new node with the data, the CAs and the Kubernetes version of `backup`.
pub(super) async fn restore(env: &Environment, cluster: &Cluster, backup: &ClusterBackup) -> Result<()> {
    use BootAction::*;
    let mut actions = vec![
        LaunchSaved(&backup.saved),
        SaveEnvironment,
        WaitForContainerd,
        ReapplyFaults,
        ExtractArchive(&backup.archive),
        // The pods already exist, and a pod whose image is missing would go into a back-off.
        LoadImages,
        StartEtcd,
        RaiseEtcdRevision(backup),
    ];
    actions.extend(set_up_kubernetes(Some(Timestamp::now())));
    actions.push(MarkRunning(&[]));
    with_boot_log(cluster, run(env, cluster, &actions).await).await
}

/// Boots a node that was stopped.
pub(super) async fn start(env: &Environment, cluster: &Cluster) -> Result<()> {
    use BootAction::*;
    let actions = [
        StartContainer,
        WaitForContainerd,
        ReapplyFaults,
        WaitForApi,
        WaitForDns(Some(Timestamp::now())),
        // These two started together with the API server and not after it, so they may still time out and exit.
        MarkRunning(&[NodeComponent::ControllerManager, NodeComponent::Scheduler]),
    ];
    with_boot_log(cluster, run(env, cluster, &actions).await).await
}

fn set_up_kubernetes<'a>(since: Option<Timestamp>) -> [BootAction<'a>; 7] {
    use BootAction::*;
    [
        StartEtcdAndApiServer,
        StartOtherStaticPods,
        WaitForApi,
        InstallAddons,
        LabelNode,
        InstallStorage,
        WaitForDns(since),
    ]
}

/// Runs `actions` in order, and stops at the first failure.
pub(super) async fn run(env: &Environment, cluster: &Cluster, actions: &[BootAction<'_>]) -> Result<()> {
    Boot { env, cluster, preloaded: PreloadedImages::default() }.run_all(actions).await
}

/// If the boot has failed, adds the node's logs to the error.
pub(super) async fn with_boot_log<T>(cluster: &Cluster, booted: Result<T>) -> Result<T> {
    let Err(error) = booted else { return booted };
    let log = cluster.control_plane()?.boot_log().await;
    Err(Error::environment(format!("cluster {} did not boot: {error}\n{log}", cluster.name)))
}

struct Boot<'a> {
    env: &'a Environment,
    cluster: &'a Cluster,
    /// Empty until [`BootAction::WaitForContainerd`] has run.
    preloaded: PreloadedImages,
}

impl Boot<'_> {
    /// The future is boxed because [`BootAction::WhileLoadingImages`] makes this recursive.
    fn run_all<'a>(&'a mut self, actions: &'a [BootAction<'a>]) -> BoxFuture<'a, Result<()>> {
        async move {
            for action in actions {
                self.run_one(*action).await?;
            }
            Ok(())
        }
        .boxed()
    }

    async fn run_one(&mut self, action: BootAction<'_>) -> Result<()> {
        use BootAction::*;
        let (env, cluster) = (self.env, self.cluster);
        let (node, api) = (cluster.control_plane()?, &cluster.api);
        match action {
            LaunchNew => steps::launch_new(cluster).await?,
            LaunchSaved(saved) => steps::launch_saved(cluster, saved).await?,
            StartContainer => node.container.start().await?,
            SaveEnvironment => env.save()?,
            WaitForContainerd => self.preloaded = steps::wait_for_containerd(node).await?,
            ReapplyFaults => steps::reapply_faults(env, cluster).await?,
            ExtractArchive(archive) => node.extract_archive(archive).await?,
            LoadProxyImage => cluster.load_proxy().await?,
            LoadImages => cluster.load(&cluster.required_images()).await?,
            WhileLoadingImages(actions) => {
                let images = cluster.required_images();
                tokio::try_join!(self.run_all(actions), cluster.load(&images))?;
            }
            StartEtcd => steps::start_etcd_alone(node, &self.preloaded).await?,
            RaiseEtcdRevision(backup) => backup.raise_revision(node).await?,
            StartEtcdAndApiServer => steps::start_etcd_and_api_server(node, &self.preloaded).await?,
            StartOtherStaticPods => steps::start_other_static_pods(node).await?,
            DisconnectKubelet => steps::disconnect_kubelet(node).await?,
            ReconnectKubelet => steps::reconnect_kubelet(node).await?,
            WaitForApi => wait_for_api(node, api).await?,
            InstallAddons => steps::install_addons(cluster, node, &self.preloaded).await?,
            LabelNode => steps::label_node(node, api).await?,
            InstallStorage => steps::install_storage(node).await?,
            WaitForWorkloads(workloads) => workloads.wait_until_ready(node, api).await?,
            WaitForDns(since) => wait_for_dns(node, api, since).await?,
            MarkRunning(unsettled) => node.mark_running(unsettled).await?,
        }
        Ok(())
    }
}
