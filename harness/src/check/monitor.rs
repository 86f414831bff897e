//! Keeps the truth of some checks up to date, one event at a time.

use std::collections::HashMap;
use std::time::Duration;

use futures::stream::{BoxStream, SelectAll, StreamExt};
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::leaf::{Leaf, News, Sightings};
use super::{feed, logs};
use crate::cluster::Api;
use crate::error::{Error, Result};
use crate::scenario::{Check, Form};

/// `recent`, `for` and `after` change with time alone.
const TICK: Duration = Duration::from_millis(100);
const FIRST_ANSWER: Duration = Duration::from_secs(90);

/// What the names in a check refer to.
pub struct Scope {
    pub clusters: HashMap<String, Api>,
    pub watches: HashMap<String, watch::Receiver<Sightings>>,
    pub step_starts: HashMap<String, Timestamp>,
    pub began: Timestamp,
}

enum Node {
    Leaf(usize),
    Any(Vec<Node>),
    All(Vec<Node>),
}

pub struct Monitor {
    roots: Vec<Node>,
    leaves: Vec<Leaf>,
    news: SelectAll<BoxStream<'static, (usize, News)>>,
    clusters: HashMap<String, Api>,
}

impl Monitor {
    pub fn start(checks: &[Check], scope: &Scope) -> Result<Self> {
        let mut monitor =
            Self { roots: Vec::new(), leaves: Vec::new(), news: SelectAll::new(), clusters: HashMap::new() };
        monitor.roots = monitor.add_all(checks, scope)?;
        Ok(monitor)
    }

    fn add_all(&mut self, checks: &[Check], scope: &Scope) -> Result<Vec<Node>> {
        checks.iter().map(|check| self.add(check, scope)).collect()
    }

    fn add(&mut self, check: &Check, scope: &Scope) -> Result<Node> {
        let missing = |name: &str| Error::Failed(format!("{check}: there is no `{name}` at this point"));
        let news = match check {
            Check::Any(checks) => return self.add_all(checks, scope).map(Node::Any),
            Check::All(checks) => return self.add_all(checks, scope).map(Node::All),
            Check::Seen { watch, .. } => {
                let mut sightings = scope.watches.get(watch).ok_or_else(|| missing(watch))?.clone();
                sightings.mark_changed();
                let next = |mut sightings: watch::Receiver<Sightings>| async move {
                    sightings.changed().await.ok()?;
                    let news = News::Seen(sightings.borrow_and_update().clone());
                    Some((news, sightings))
                };
                futures::stream::unfold(sightings, next).boxed()
            }
            Check::On { cluster, form } => {
                let api = scope.clusters.get(cluster).ok_or_else(|| missing(cluster))?;
                self.clusters.insert(cluster.clone(), api.clone());
                match &**form {
                    Form::Objects { partial, .. } | Form::Every { partial, .. } => {
                        feed(api, partial).map(News::Object).boxed()
                    }
                    Form::Log { query, .. } => {
                        let since =
                            query.since.as_ref().map(|step| scope.step_starts.get(step).ok_or_else(|| missing(step)));
                        logs::follow(api, query, *since.transpose()?.unwrap_or(&scope.began)).map(News::Log).boxed()
                    }
                }
            }
        };
        let index = self.leaves.len();
        self.leaves.push(Leaf::new(check.clone()));
        self.news.push(news.map(move |news| (index, news)).boxed());
        Ok(Node::Leaf(index))
    }

    /// Takes in the next event, or returns after a tick. An error is a mistake in a check.
    pub async fn advance(&mut self) -> Result<()> {
        let tick = Instant::now() + TICK;
        match timeout_at(tick, self.news.next()).await {
            Ok(Some((index, news))) => {
                let leaf = &mut self.leaves[index];
                return leaf.take(news).map_err(|cause| Error::Failed(format!("{}: {cause}", leaf.check)));
            }
            Ok(None) => tokio::time::sleep_until(tick).await,
            Err(_) => {}
        }
        Ok(())
    }

    pub fn started(&self) -> bool {
        self.leaves.iter().all(|leaf| leaf.started)
    }

    /// Waits until every check has had its first answer, be it "unreachable".
    pub async fn first_answers(&mut self) -> Result<()> {
        let deadline = Instant::now() + FIRST_ANSWER;
        while !self.started() && Instant::now() < deadline {
            self.advance().await?;
        }
        Ok(())
    }

    /// Of the check at `root`; `None` is unknown.
    pub fn truth(&self, root: usize) -> Option<bool> {
        self.truth_of(&self.roots[root])
    }

    fn truth_of(&self, node: &Node) -> Option<bool> {
        let (nodes, decisive) = match node {
            Node::Leaf(index) => return self.leaves[*index].truth(),
            Node::Any(nodes) => (nodes, true),
            Node::All(nodes) => (nodes, false),
        };
        let truths: Vec<Option<bool>> = nodes.iter().map(|node| self.truth_of(node)).collect();
        match truths.contains(&Some(decisive)) {
            true => Some(decisive),
            false => (!truths.contains(&None)).then_some(!decisive),
        }
    }

    pub fn in_gap(&self) -> bool {
        self.leaves.iter().any(|leaf| leaf.in_gap)
    }

    /// A frozen cluster sends no events and no errors. Before silence counts as "nothing happened", each cluster
    /// that is thought to be reachable has to answer.
    pub async fn confirm_reachable(&mut self) -> Result<(), String> {
        for (name, api) in &self.clusters {
            let trusted =
                |leaf: &Leaf| !leaf.in_gap && matches!(&leaf.check, Check::On { cluster, .. } if cluster == name);
            if self.leaves.iter().any(trusted) {
                api.ping().await.map_err(|error| format!("cluster {name} was unreachable: {error}"))?;
            }
        }
        Ok(())
    }

    /// A line for each check under `root`, with what it saw.
    pub fn explain(&self, root: usize) -> String {
        self.explain_node(&self.roots[root])
    }

    fn explain_node(&self, node: &Node) -> String {
        let each = |nodes: &[Node]| nodes.iter().map(|node| self.explain_node(node)).collect::<Vec<_>>().join("\n");
        match node {
            Node::Leaf(index) => self.leaves[*index].explain(),
            Node::All(nodes) => each(nodes),
            Node::Any(nodes) => format!("any of:\n  {}", each(nodes).replace('\n', "\n  ")),
        }
    }

    /// Cluster and text of the first lines that log checks matched.
    pub fn matched_lines(&self) -> impl Iterator<Item = (&String, &String)> {
        self.leaves.iter().flat_map(|leaf| {
            let cluster = if let Check::On { cluster, .. } = &leaf.check { Some(cluster) } else { None };
            leaf.lines.iter().filter_map(move |line| Some((cluster?, line)))
        })
    }
}
