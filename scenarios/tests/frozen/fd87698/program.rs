//! A program written against fd87698. It names all of that release's API, and is never edited.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hubspoke::{Check, Clusters, Error, Options, Result, Verdict};
use serde_json::{Value, json};

const TIME: Duration = Duration::from_secs(1);

fn is_shareable<T: Send + Sync + 'static>() {}

fn is_sendable(_: impl Future + Send) {}

fn options() -> Options {
    let options = Options::default().variant("a").stack("b").set("c", 1).image("d", "e").node_image("f").offline();
    options.timeout(TIME).keep().out("g").quiet().clone()
}

fn status(result: Result<Verdict>) -> u8 {
    match result {
        Ok(Verdict::Healthy) => 0,
        Ok(Verdict::Reproduced | Verdict::Inconclusive) => 1,
        Err(Error::Input(message) | Error::Environment(message) | Error::Failed(message)) => message.len() as u8,
        Err(Error::Interrupted) => 130,
        Err(_) => 255,
    }
}

fn check() -> Check {
    let log = Check::log("hub", "default", "app=a", "b").since("c").at_least(1).at_most(2);
    let objects = [Check::object("hub", json!({})).count(1), Check::absent("hub", json!({})).filter("true")];
    Check::all([Check::any(objects), Check::every("hub", json!({})), Check::seen("w"), log.clone()])
}

async fn drive() -> Result<()> {
    let _: Vec<Option<Verdict>> = hubspoke::run("a.yaml", &options()).await?;
    let mut clusters: Clusters = Clusters::boot(&["hub", "spoke"], &Options::new()).await?;
    let _: kube::Client = clusters.client("hub")?;
    let _: (PathBuf, Ipv4Addr) = (clusters.kubeconfig("hub")?, clusters.address("hub")?);
    let _: (&str, HashMap<String, String>) = (clusters.network()?, clusters.labels());
    clusters.step(json!({})).await?;
    clusters.apply("hub", json!({})).await?;
    clusters.apply_file("hub", "a.yaml").await?;
    clusters.patch("hub", json!({})).await?;
    clusters.delete("hub", json!({})).await?;
    clusters.run("hub", &["true"]).await?;
    clusters.install("hub", "hub", json!({})).await?;
    clusters.import("hub", "spoke", json!({})).await?;
    clusters.detach("hub", "spoke").await?;
    clusters.fleet("hub", 1_u32).await?;
    clusters.destroy("hub").await?;
    clusters.create("hub").await?;
    clusters.stop("hub").await?;
    clusters.start("hub").await?;
    clusters.partition("hub", "spoke").await?;
    clusters.heal("hub", "spoke").await?;
    clusters.outage("hub").await?;
    clusters.restore("hub").await?;
    clusters.rotate("hub", "serving").await?;
    clusters.kill("hub", "default", "app=a").await?;
    let _: Value = clusters.save("hub", json!({}), "object").await?;
    clusters.eventually(TIME, check()).await?;
    clusters.holds(TIME, check()).await?;
    clusters.never(TIME, check()).await?;
    clusters.watch("w", check()).await?;
    status(clusters.judge(TIME, TIME, [check()], vec![check()]).await);
    clusters.finish().await
}

/// Runs the part that needs no cluster.
pub fn variants(scenario: &Path) -> std::result::Result<Vec<String>, Box<dyn std::error::Error + Send + Sync>> {
    is_shareable::<(Clusters, Options, Check, Error, Verdict)>();
    is_sendable(drive());
    assert_eq!(Error::Input("a".into()).clone(), Error::Input("a".into()));
    assert_eq!(json!(Verdict::Healthy), Verdict::Healthy.to_string());
    Ok(hubspoke::variants(scenario, &Options::new())?)
}
