use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Mutex;

use bollard::models::{Ipam, IpamConfig, NetworkCreateRequest};

use super::reaper::{self, Reaper};
use super::{Engine, RUN_LABEL};
use crate::error::{Context, Error, Result};
use crate::host::{self, Lock, lock};

/// Fixed addresses start here. Docker gives side containers theirs from the upper half of the subnet.
const FIRST_NODE: u8 = 10;

/// Owns everything that one run has in Docker. Dropping it removes all of that, unless it is kept.
pub struct Sandbox {
    pub engine: Engine,
    pub id: String,
    /// Private: it holds the run's kubeconfigs.
    pub dir: PathBuf,
    /// `None` once the run is kept or removed.
    reaper: Mutex<Option<Reaper>>,
    _alive: Option<Lock>,
}

#[derive(Clone)]
pub struct Network {
    pub name: String,
    prefix: [u8; 3],
}

impl Network {
    pub fn subnet(&self) -> String {
        format!("{}/24", self.address(0))
    }

    pub fn gateway(&self) -> Ipv4Addr {
        self.address(1)
    }

    pub fn node_address(&self, index: u8) -> Ipv4Addr {
        self.address(FIRST_NODE + index)
    }

    fn address(&self, host: u8) -> Ipv4Addr {
        Ipv4Addr::new(self.prefix[0], self.prefix[1], self.prefix[2], host)
    }
}

impl Sandbox {
    pub fn new(engine: Engine) -> Result<Self> {
        let id = hex::encode(rand::random::<[u8; 4]>());
        let dir = host::cache(&format!("runs/{id}"))?;
        let alive = Lock::try_at(&dir.join(reaper::ALIVE))?;
        let reaper = Mutex::new(Some(Reaper::start(&id, &dir)?));
        Ok(Self { engine, id, dir, reaper, _alive: alive })
    }

    pub fn labels(&self) -> HashMap<String, String> {
        HashMap::from([
            (RUN_LABEL.into(), self.id.clone()),
            (reaper::OWNER_LABEL.into(), reaper::owner()),
            (reaper::DIR_LABEL.into(), self.dir.display().to_string()),
        ])
    }

    /// Fixed addresses need a subnet that we name, but only Docker knows which ones are free and clash with no route
    /// of the host. So it picks one for a throwaway network, and we take that over.
    pub async fn create_network(&self) -> Result<Network> {
        let name = format!("hubspoke-{}", self.id);
        let cannot = "cannot create the run's network (`docker network prune` frees unused subnets)";
        let api = &self.engine.api;
        let request = NetworkCreateRequest {
            name: name.clone(),
            labels: Some(self.labels()),
            // Beside each node's own firewall: without masquerading, no reply could come back from outside.
            options: Some([("com.docker.network.bridge.enable_ip_masquerade".into(), "false".into())].into()),
            ..Default::default()
        };
        // Another run must not be offered the same subnet between the two steps.
        let _turn = Lock::any_of(&["network".into()], || ()).await?;
        let create = |request| self.engine.create(|api| async move { api.create_network(request).await });
        create(request.clone()).await.environment(cannot)?;
        let offered = api.inspect_network(&name, None).await.environment(cannot)?.ipam.unwrap_or_default();
        api.remove_network(&name).await.environment(cannot)?;
        let base = |config: IpamConfig| config.subnet?.split('/').next()?.parse::<Ipv4Addr>().ok();
        let [a, b, c, _] = (offered.config.into_iter().flatten().find_map(base))
            .ok_or_else(|| Error::Environment(format!("{cannot}: Docker offered no IPv4 subnet")))?
            .octets();
        let network = Network { name, prefix: [a, b, c] };
        let config = IpamConfig {
            subnet: Some(network.subnet()),
            gateway: Some(network.gateway().to_string()),
            ip_range: Some(format!("{}/25", network.address(128))),
            ..Default::default()
        };
        let ipam = Some(Ipam { config: Some(vec![config]), ..Default::default() });
        create(NetworkCreateRequest { ipam, ..request }).await.environment(cannot)?;
        Ok(network)
    }

    /// Leaves everything running, past the end of this process.
    pub fn keep(&self) -> Result<()> {
        host::write_private(&self.dir.join(reaper::KEPT), b"")?;
        if let Some(reaper) = lock(&self.reaper).take() {
            reaper.dismiss();
        }
        Ok(())
    }

    pub async fn remove(&self) -> Result<()> {
        let Some(reaper) = lock(&self.reaper).take() else { return Ok(()) };
        self.engine.creating.close();
        self.engine.creating.wait().await;
        // On an error the reaper is dropped, and tries in its turn.
        reaper::remove_run(&self.engine, &self.id, Some(&self.dir)).await?;
        reaper.dismiss();
        Ok(())
    }

    /// [`remove`](Self::remove) for a `drop`, which cannot await. What it fails to remove is left to the reaper.
    pub fn remove_blocking(&self) {
        let Some(reaper) = lock(&self.reaper).take() else { return };
        // This may be a panic inside the caller's runtime, so the work gets a thread and a connection of its own.
        let remove = || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().environment("no runtime")?;
            runtime.block_on(async { reaper::remove_run(&Engine::connect().await?, &self.id, Some(&self.dir)).await })
        };
        let settled = self.engine.creating.is_empty();
        if matches!(std::thread::scope(|scope| scope.spawn(remove).join()), Ok(Ok(()))) && settled {
            reaper.dismiss();
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.remove_blocking();
    }
}
