//! Counts a client's requests and open watches from the API server's audit log.

use std::collections::{BTreeSet, HashMap, VecDeque};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::PollResult;
use super::targets::request_failed;
use crate::cluster::api::KindLookup;
use crate::cluster::audit::AuditEvent;
use crate::cluster::{Api, AuditPosition, AuditTail};
use crate::error::{Error, nearest};
use crate::host::lock;
use crate::json::{items, text};
use crate::observe::ClusterObserver;
use crate::spec::{Capability, KindAliases, RequestVerb, RequestsProbe};
use crate::typo::is_typo;
use crate::verdict::{PollError, Reading};

const CLIENTS_SHOWN: usize = 10;
/// Over a shorter time, a single request would look like a high rate.
const MIN_RATE_WINDOW: SignedDuration = SignedDuration::from_secs(1);
/// A log that begins later than this after the API server's start was rotated, and may lack a watch that is still open.
const MAX_START_TIME: SignedDuration = SignedDuration::from_secs(60);

pub struct RequestsPoller {
    is_resource_checked: bool,
    tail: AuditTail,
    counts: RequestCounts,
}

/// What the lines of the log so far say about one probe.
struct RequestCounts {
    probe: RequestsProbe,
    /// The matching requests since the check's start.
    count: usize,
    /// When the latest matching requests were received.
    received: VecDeque<Timestamp>,
    /// When the API server finished its latest responses to them, and the seconds that each took.
    responses: VecDeque<(Timestamp, f64)>,
    /// When each matching watch was opened, by its audit ID.
    open_watches: HashMap<String, Timestamp>,
    has_client_called: bool,
    /// Some of the other clients, for the message.
    other_clients: BTreeSet<String>,
    /// For the probe's resource, namespace and name.
    spellings: [Spelling; 3],
}

/// Whether the client has used a name that the probe gives.
#[derive(Default)]
enum Spelling {
    #[default]
    Unused,
    Used,
    /// It has used only this name, which differs by a typo.
    Close(String),
}

impl RequestsPoller {
    pub fn new(probe: RequestsProbe) -> Self {
        Self { is_resource_checked: false, tail: AuditTail::default(), counts: RequestCounts::new(probe) }
    }

    pub async fn poll(&mut self, observer: &ClusterObserver, since: Timestamp) -> PollResult<Reading> {
        let node = observer.cluster.control_plane_for(Capability::NodeLogs).map_err(PollError::Mistake)?;
        // The log is readable during an outage too, but no client can reach the API server to be counted.
        observer.api.ping().await.map_err(|error| request_failed("reach the API server", &error))?;
        let position = self.tail.read(node, "", |request| self.counts.add(request, since)).await;
        let position = position.map_err(|error| PollError::Unknown(error.to_string()))?;
        // The requests of an earlier run on kept clusters say nothing about this one.
        let reused = lock(&observer.pods).reused_at.and_then(|instant| observer.clock.at(instant));
        let rate_from = if self.counts.probe.since.is_some() { since } else { reused.unwrap_or(Timestamp::MIN) };
        let reading = self.counts.reading(&position, since, rate_from)?;
        if let (Some(resource), false) = (&self.counts.probe.resource, self.is_resource_checked) {
            let is_used = matches!(self.counts.spellings[0], Spelling::Used);
            let has_namespace = self.counts.probe.namespace.is_some();
            if !is_used || has_namespace {
                check_is_served(&observer.api, resource, has_namespace).await?;
            }
            self.is_resource_checked = true;
        }
        Ok(reading)
    }
}

/// No client ever requests a misspelt resource, or a cluster-scoped one in a namespace.
async fn check_is_served(api: &Api, resource: &str, has_namespace: bool) -> PollResult<()> {
    let plural = resource.split('/').next().unwrap_or_default();
    let failed = |error| request_failed("list the resources", &error);
    let never_served = |close: Option<String>| {
        let advice = close.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
        PollError::Unknown(format!("the cluster has never served a resource `{resource}`{advice}"))
    };
    let kind = match KindAliases::built_in().find(|kind| kind.is_named(plural)) {
        Some(kind) => kind.name,
        None => match api.kind_named(plural).await.map_err(failed)? {
            KindLookup::Found(name) => name,
            KindLookup::Ambiguous(names) => {
                let served = names.iter().find_map(|name| name.split('.').next());
                return if served == Some(plural) { Ok(()) } else { Err(never_served(served.map(Into::into))) };
            }
            KindLookup::NotServed(close) => return Err(never_served(close)),
        },
    };
    let prefix = if kind.api_version.contains('/') { "apis" } else { "api" };
    let list = api.get_text(&format!("/{prefix}/{}", kind.api_version)).await.map_err(failed)?;
    let list: Value = serde_json::from_str(&list).map_err(|error| PollError::Unknown(error.to_string()))?;
    match items(&list["resources"]).iter().find(|served| served["name"] == resource) {
        Some(served) if has_namespace && served["namespaced"] == false && plural != "namespaces" => {
            Err(PollError::Mistake(Error::input(format!("`{resource}` is cluster-scoped; remove `namespace`"))))
        }
        Some(_) => Ok(()),
        None => {
            let names = || items(&list["resources"]).iter().map(|served| text(&served["name"]));
            let of_kind = items(&list["resources"]).iter().find(|served| served["kind"] == kind.kind.as_str());
            let close = nearest(resource, names()).or(of_kind.map(|served| text(&served["name"])));
            Err(never_served(close.map(Into::into)))
        }
    }
}

impl RequestCounts {
    fn new(probe: RequestsProbe) -> Self {
        let (count, received, responses, open_watches, has_client_called, other_clients, spellings) =
            Default::default();
        Self { probe, count, received, responses, open_watches, has_client_called, other_clients, spellings }
    }

    fn add(&mut self, request: AuditEvent, since: Timestamp) {
        if request.is_from_the_cluster_itself() || !self.is_from_client(&request) {
            return;
        }
        self.has_client_called = true;
        if !request.opens_watch() {
            self.open_watches.remove(&request.id);
        }
        if !request.is_counted() || !self.matches(&request) {
            return;
        }
        let received = request.request_received_timestamp;
        self.count += usize::from(received >= since);
        self.received.push_back(received);
        self.responses.extend(request.latency_seconds().map(|seconds| (request.stage_timestamp, seconds)));
        if request.opens_watch() {
            self.open_watches.insert(request.id, received);
        }
    }

    fn is_from_client(&mut self, request: &AuditEvent) -> bool {
        let is_program = self.probe.program.as_ref().is_none_or(|program| program == request.program());
        let is_client = is_program && self.probe.client.is_match(&request.user.username);
        if !is_client && !self.has_client_called && self.other_clients.len() < CLIENTS_SHOWN {
            self.other_clients.insert(format!("{} ({})", request.user.username, request.program()));
        }
        is_client
    }

    fn matches(&mut self, request: &AuditEvent) -> bool {
        let (probe, target) = (&self.probe, &request.object_ref);
        let mut matches = probe.verb.map(RequestVerb::name).is_none_or(|verb| verb == request.verb)
            && probe.status.is_none_or(|status| status == request.response_status.code);
        let actual = [&request.resource(), &target.namespace, &target.name];
        let wanted = [&probe.resource, &probe.namespace, &probe.name];
        for ((wanted, actual), spelling) in wanted.into_iter().zip(actual).zip(&mut self.spellings) {
            let Some(wanted) = wanted else { continue };
            matches &= wanted == actual;
            if wanted == actual {
                *spelling = Spelling::Used;
            } else if matches!(spelling, Spelling::Unused) && is_typo(wanted, actual) {
                *spelling = Spelling::Close(actual.clone());
            }
        }
        matches
    }

    /// The rate leaves out the time before `rate_from`.
    fn reading(&mut self, position: &AuditPosition, since: Timestamp, rate_from: Timestamp) -> PollResult<Reading> {
        if !self.has_client_called {
            let others = Vec::from_iter(self.other_clients.iter().cloned()).join(", ");
            return Err(PollError::Unknown(format!(
                "no such client has sent a request, and administrators are not counted; other clients: [{others}]"
            )));
        }
        let window = SignedDuration::try_from(self.probe.rate_over.0).unwrap_or(SignedDuration::MAX);
        let window_start =
            position.now.checked_sub(window).unwrap_or(Timestamp::MIN).max(rate_from).max(position.log_began);
        self.received.retain(|received| *received > window_start);
        self.responses.retain(|(ended, _)| *ended > window_start);
        // The watches of an API server that was killed have ended without a line in the log.
        self.open_watches.retain(|_, opened| position.api_server_started.is_some_and(|started| *opened >= started));

        let seconds = position.now.duration_since(window_start).max(window.min(MIN_RATE_WINDOW)).as_secs_f64();
        let fields = json!({"atLeast": self.count, "rate": self.received.len() as f64 / seconds});
        let mut reading = Reading::new("the client".into(), Ok(fields));
        let has_all_watches = position
            .api_server_started
            .is_none_or(|started| position.log_began.duration_since(started) <= MAX_START_TIME);
        let response_seconds: f64 = self.responses.iter().map(|(_, seconds)| seconds).sum();
        let latency = (!self.responses.is_empty()).then(|| response_seconds / self.responses.len() as f64);
        let count = (position.log_began <= since).then_some(self.count);
        let open_watches = has_all_watches.then_some(self.open_watches.len());
        let figures = [
            ("count", json!(count), "the audit log no longer has all of that time"),
            ("openWatches", json!(open_watches), "the audit log no longer has the start of every watch"),
            ("latency", json!(latency), "no such request got a response during `rateOver`"),
        ];
        let mut causes = Vec::new();
        for (name, figure, cause) in figures {
            if figure.is_null() {
                causes.push(format!("`{name}` is unknown, because {cause}"));
            } else {
                reading.fields.insert(name.into(), figure);
            }
        }
        reading.problem = (!causes.is_empty()).then(|| causes.join("; "));
        reading.typo = self.spellings.iter().find_map(|spelling| match spelling {
            Spelling::Close(close) => Some(format!("the client never used that name; did you mean `{close}`?")),
            Spelling::Unused | Spelling::Used => None,
        });
        Ok(reading)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Each line of the log is `SECOND USER VERB NAME STAGE`, and its name is also its ID. Each takes 2 s.
    fn read(probe: Value, log: &[&str], log_began: i64, api_server_started: i64) -> PollResult<Reading> {
        let mut counts = RequestCounts::new(serde_json::from_value(probe).unwrap());
        for line in log {
            let [second, user, verb, name, stage] = line.split(' ').collect::<Vec<_>>()[..] else { panic!() };
            let second = second.parse().unwrap();
            let request = json!({
                "requestReceivedTimestamp": at(second), "stageTimestamp": at(second + 2), "auditID": name, "requestURI": "",
                "stage": format!("Response{stage}"), "user": {"username": user, "groups": [user]}, "verb": verb,
                "objectRef": {"resource": "pods", "name": name}, "responseStatus": {"code": 200},
            });
            counts.add(serde_json::from_value(request).unwrap(), at(50));
        }
        let (log_began, api_server_started) = (at(log_began), Some(at(api_server_started)));
        counts.reading(&AuditPosition { now: at(100), log_began, api_server_started }, at(50), at(20))
    }

    const LOG: &[&str] = &[
        "10 agent watch old Started",
        "40 agent get settings Complete",
        "60 agent watch ended Started",
        "60 agent watch ended Complete",
        "70 agent watch open Started",
        "95 agent get settings Complete",
        "96 other get settings Complete",
        "97 system:masters create a Complete",
    ];

    #[test]
    fn a_count_has_a_start_and_a_rate_has_a_window() {
        let fields = |api_server_started| read(json!({"client": "agent"}), LOG, 0, api_server_started).unwrap().fields;
        assert_eq!(
            Value::from(fields(0)),
            json!({"atLeast": 3, "count": 3, "rate": 0.1, "latency": 2.0, "openWatches": 2})
        );
        assert_eq!(fields(20)["openWatches"], 1);
    }

    #[test]
    fn a_rate_is_not_diluted_by_time_that_was_not_observed() {
        let rate = |log_began| {
            read(json!({"client": "agent", "rateOver": "24h"}), LOG, log_began, 0).unwrap().fields["rate"].clone()
        };
        assert_eq!([rate(0), rate(90)], [4.0 / 80.0, 0.1]);
    }

    #[test]
    fn latency_is_unknown_without_a_response_in_the_window() {
        for probe in [
            json!({"client": "agent", "verb": "watch", "rateOver": "24h"}),
            json!({"client": "agent", "rateOver": "2s"}),
        ] {
            let reading = read(probe, LOG, 0, 0).unwrap();
            assert!(!reading.fields.contains_key("latency"));
            assert!(reading.problem.unwrap().contains("got a response"));
        }
    }

    #[test]
    fn latency_includes_a_request_that_began_before_the_window() {
        let fields = read(json!({"client": "agent"}), &["89 agent get settings Complete"], 0, 0).unwrap().fields;
        assert_eq!([&fields["rate"], &fields["latency"]], [0.0, 2.0]);
    }

    #[test]
    fn a_client_that_never_called_is_unknown() {
        for probe in [json!({"client": "agnet"}), json!({"client": "masters"}), json!({"client": "a", "program": "b"})]
        {
            assert!(read(probe, LOG, 0, 0).unwrap_err().message().contains("other clients: [agent (), other ()]"));
        }
    }

    #[test]
    fn a_rotated_log_gives_no_number_of_open_watches() {
        let has_watches =
            |began| read(json!({"client": "agent"}), LOG, began, 0).unwrap().fields.contains_key("openWatches");
        assert_eq!([has_watches(5), has_watches(90)], [true, false]);
    }

    #[test]
    fn a_lost_log_gives_no_count_and_a_misspelt_name_is_noted() {
        let reading = read(json!({"client": "agent", "name": "setings"}), LOG, 55, 0).unwrap();
        assert!(!reading.fields.contains_key("count"));
        assert!(reading.typo.unwrap().contains("`settings`"));
    }
}
