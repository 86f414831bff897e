//! Boots a kind cluster, up to the point where its pods have addresses, Services and DNS.
//!
//! Each way to boot a node is a list of [`BootAction`]s. The nodes of a cluster run their lists in parallel. The lists for
//! a boot from a snapshot are in `snapshot`.

mod identity;
mod readiness;
mod steps;

use std::path::Path;

use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use jiff::Timestamp;

pub(super) use identity::restore_identity;
pub(super) use readiness::{wait_for_api, wait_until_ready};
pub(super) use steps::apply;

use super::backup::ClusterBackup;
use super::health::NodeComponent;
use super::pki::CertificateAuthority;
use super::{Cluster, Environment, Node, NodeRole};
use crate::error::{Error, Result};

#[derive(Clone, Copy)]
pub(super) enum BootAction<'a> {
    /// Creates and starts a container. A control plane serves a certificate from the given CA.
    Launch(&'a CertificateAuthority),
    /// Starts a container that was stopped.
    StartContainer,
    /// Also lists the preloaded images, so it has to come before any action that starts a component or installs addons.
    WaitForContainerd,
    ReapplyFaults,
    ExtractArchive(&'a Path),
    /// Gives the preloaded addon images the names that they had before an upgrade, which saved pods still use.
    TagAddonImages,
    LoadProxyImage,
    LoadImages,
    /// Runs these actions in order, and loads the cluster's images at the same time.
    WhileLoadingImages(&'a [BootAction<'a>]),
    StartEtcd,
    RaiseEtcdRevision(&'a ClusterBackup),
    StartEtcdAndApiServer,
    /// Starts the components that need the API server. On a worker, those are the kubelet and kube-proxy.
    StartOtherComponents,
    /// Points the kubelet at a closed port, so that it runs only static pods.
    DisconnectKubelet,
    /// Takes effect when the kubelet next restarts.
    ReconnectKubelet,
    WaitForApi,
    InstallAddons,
    /// Creates a worker's Node, or labels the control plane's.
    RegisterNode,
    InstallStorage,
    /// Waits until the node can run pods. With a time, only a status from after it counts.
    WaitUntilReady(Option<Timestamp>),
    /// Starts the health checks. The listed components may still restart.
    MarkRunning(&'a [NodeComponent]),
}

/// Boots new nodes with empty storage and new CAs.
pub(super) async fn create(env: &Environment, cluster: &Cluster) -> Result<()> {
    use BootAction::*;
    let serving = identity::new_identity(cluster).await?;
    env.save()?;
    let (control_plane, worker) = (set_up_kubernetes(cluster, None)?, join_cluster(None));
    let actions_of = |node: &Node| {
        let set_up: &[BootAction] = if node.role.is_worker() { &worker } else { &control_plane };
        vec![
            Launch(&serving),
            WaitForContainerd,
            ReapplyFaults,
            LoadProxyImage,
            WhileLoadingImages(set_up),
            MarkRunning(&[]),
        ]
    };
    run_on(env, cluster, cluster.nodes(), actions_of).await
}

/// Boots new nodes with the data, the CAs and the Kubernetes version of `backup`.
pub(super) async fn restore(env: &Environment, cluster: &Cluster, backup: &ClusterBackup) -> Result<()> {
    use BootAction::*;
    let serving = restore_identity(cluster, &backup.saved).await?;
    env.save()?;
    let since = Some(Timestamp::now());
    let mut control_plane = vec![ExtractArchive(&backup.archive), StartEtcd, RaiseEtcdRevision(backup)];
    control_plane.extend(set_up_kubernetes(cluster, since)?);
    let actions_of = |node: &Node| {
        // The pods already exist, and a pod whose image is missing would go into a back-off.
        let launch = [Launch(&serving), WaitForContainerd, ReapplyFaults, LoadImages];
        let set_up = if node.role.is_worker() { join_cluster(since) } else { control_plane.clone() };
        [&launch[..], &set_up, &[MarkRunning(&[])]].concat()
    };
    run_on(env, cluster, cluster.nodes(), actions_of).await
}

/// Boots nodes that were stopped.
pub(super) async fn start(env: &Environment, cluster: &Cluster, nodes: Vec<&Node>) -> Result<()> {
    use BootAction::*;
    let actions = vec![
        StartContainer,
        WaitForContainerd,
        ReapplyFaults,
        // A step may have named a new image while the node was down.
        LoadImages,
        WaitForApi,
        WaitUntilReady(Some(Timestamp::now())),
        // These two started together with the API server and not after it, so they may still time out and exit.
        MarkRunning(&[NodeComponent::ControllerManager, NodeComponent::Scheduler]),
    ];
    run_on(env, cluster, nodes, |_| actions.clone()).await
}

fn set_up_kubernetes<'a>(cluster: &Cluster, since: Option<Timestamp>) -> Result<Vec<BootAction<'a>>> {
    use BootAction::*;
    let mut actions = vec![StartEtcdAndApiServer, StartOtherComponents, WaitForApi, InstallAddons];
    if cluster.control_plane()?.role != NodeRole::ApiOnly {
        actions.extend([RegisterNode, InstallStorage]);
    }
    actions.push(WaitUntilReady(since));
    Ok(actions)
}

fn join_cluster<'a>(since: Option<Timestamp>) -> Vec<BootAction<'a>> {
    use BootAction::*;
    vec![WaitForApi, RegisterNode, StartOtherComponents, WaitUntilReady(since)]
}

/// Runs each node's actions in order, and the nodes in parallel. It stops at the first failure.
pub(super) async fn run_on<'a>(
    env: &Environment,
    cluster: &Cluster,
    nodes: impl IntoIterator<Item = &'a Node>,
    actions_of: impl Fn(&Node) -> Vec<BootAction<'a>>,
) -> Result<()> {
    let mut boots = Vec::new();
    for node in nodes {
        let (boot, actions) = (Boot { env, cluster, node }, actions_of(node));
        boots.push(async move { with_boot_log(cluster, node, boot.run_all(&actions).await).await }.boxed());
    }
    try_join_all(boots).await?;
    Ok(())
}

/// If the boot has failed for a cause other than the user's input, adds the node's logs to the error.
pub(super) async fn with_boot_log<T>(cluster: &Cluster, node: &Node, booted: Result<T>) -> Result<T> {
    let Err(error) = booted else { return booted };
    let worker = if node.role.is_worker() { format!("node {} of ", node.name) } else { String::new() };
    let failure = format!("{worker}cluster {} did not boot", cluster.name);
    Err(match error {
        Error::Input(_) => error.within(failure),
        _ => Error::environment(format!("{failure}: {error}\n{}", node.boot_log().await)),
    })
}

struct Boot<'a> {
    env: &'a Environment,
    cluster: &'a Cluster,
    node: &'a Node,
}

impl Boot<'_> {
    /// The future is boxed because [`BootAction::WhileLoadingImages`] makes this recursive.
    fn run_all<'a>(&'a self, actions: &'a [BootAction<'a>]) -> BoxFuture<'a, Result<()>> {
        async move {
            for action in actions {
                self.run_one(*action).await?;
            }
            Ok(())
        }
        .boxed()
    }

    async fn run_one(&self, action: BootAction<'_>) -> Result<()> {
        use BootAction::*;
        let Self { env, cluster, node } = *self;
        match action {
            Launch(serving) => steps::launch(cluster, node, serving).await?,
            StartContainer => node.container.start().await?,
            WaitForContainerd => steps::wait_for_containerd(node).await?,
            ReapplyFaults => steps::reapply_faults(env, cluster, node).await?,
            ExtractArchive(archive) => node.extract_archive(archive).await?,
            TagAddonImages => steps::tag_addon_images(node).await?,
            // The proxy's pod would otherwise start in an image pull back-off.
            LoadProxyImage => node.load(node.proxy.as_slice()).await?,
            LoadImages => node.load(&cluster.images_for(node)).await?,
            WhileLoadingImages(actions) => {
                let images = cluster.images_for(node);
                tokio::try_join!(self.run_all(actions), node.load(&images))?;
            }
            StartEtcd => steps::start_etcd_alone(node).await?,
            RaiseEtcdRevision(backup) => backup.raise_revision(node).await?,
            StartEtcdAndApiServer => steps::start_etcd_and_api_server(node).await?,
            StartOtherComponents => steps::start_other_components(node).await?,
            DisconnectKubelet => steps::disconnect_kubelet(node).await?,
            ReconnectKubelet => steps::reconnect_kubelet(node).await?,
            // A worker may start while a fault keeps it from joining, or keeps the harness from seeing that it has.
            WaitForApi if env.active_faults().hides_api_server(&cluster.name) => {}
            WaitUntilReady(_) if env.active_faults().cuts_off(&cluster.name, &node.name) => {}
            WaitForApi => readiness::wait_for_api_from(cluster, node).await?,
            InstallAddons => steps::install_addons(cluster, node).await?,
            RegisterNode => steps::register_node(node, &cluster.api).await?,
            InstallStorage => steps::install_storage(node).await?,
            WaitUntilReady(since) => readiness::wait_until_ready(node, &cluster.api, since).await?,
            MarkRunning(unsettled) => node.mark_running(unsettled).await?,
        }
        Ok(())
    }
}
