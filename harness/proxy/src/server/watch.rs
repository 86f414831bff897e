//! Applies the rules to one watch. Events may be delayed, but the client gets them whole, in order and without gaps.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures::future::OptionFuture;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use http::StatusCode;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::encoding::{Encoding, Event};
use super::journal::Outcome;
use super::request::RequestInfo;
use super::rules::{InjectedRule, Rules};
use crate::protocol::ProxyEffect;

pub struct ProxiedWatch {
    info: RequestInfo,
    encoding: Encoding,
    rules: Arc<Rules>,
    newest_rule: watch::Receiver<usize>,
    /// The serial of the newest rule that has been checked for expiring this watch.
    last_checked: usize,
    /// The API server's response body, or `None` once it has ended.
    server: Option<BoxStream<'static, Bytes>>,
    /// The bytes that the server has sent and the client has not received yet.
    backlog: BytesMut,
    hold: Option<Hold>,
    released: Released,
    /// Whether the sweep has counted the first event of the backlog.
    is_counted: bool,
    /// True during the initial events of a streaming list, which are not changes. The server's first bookmark ends them.
    is_listing: bool,
}

struct Hold {
    rule: Arc<InjectedRule>,
    until: Option<Instant>,
}

/// The first bytes of the backlog, which `rule` has released and must not hold again.
#[derive(Default)]
struct Released {
    rule: Option<Arc<InjectedRule>>,
    bytes: usize,
    /// When the next of these events is due, if they are delivered one at a time.
    next_at: Option<Instant>,
}

impl Released {
    fn is_by(&self, rule: &InjectedRule) -> bool {
        self.bytes > 0 && self.rule.as_deref().is_some_and(|own| std::ptr::eq(own, rule))
    }

    fn is_by_a_sweep(&self) -> bool {
        self.bytes > 0 && self.rule.as_ref().is_some_and(|rule| rule.is_of_a_sweep())
    }

    fn take(&mut self, length: usize) {
        let pace = self.rule.as_ref().filter(|_| self.bytes > 0).and_then(|rule| Some((rule, rule.hold().interval?)));
        self.bytes = self.bytes.saturating_sub(length);
        self.next_at = pace.filter(|_| self.bytes > 0).map(|(rule, interval)| {
            rule.progress().keep_open(interval * 2);
            Instant::now() + interval
        });
    }
}

impl Hold {
    fn new(rule: Arc<InjectedRule>) -> Self {
        Self { until: rule.hold().time.map(|time| Instant::now() + time), rule }
    }

    fn while_open(rule: Arc<InjectedRule>) -> Self {
        let until = rule.progress().closes_at();
        Self { until, rule }
    }

    fn is_over(&self) -> bool {
        self.rule.lifted.is_cancelled() || self.until.is_some_and(|until| until <= Instant::now())
    }

    async fn end(&self) {
        match self.until {
            Some(until) => drop(self.rule.lifted.run_until_cancelled(sleep_until(until)).await),
            None => self.rule.lifted.cancelled().await,
        }
    }
}

impl ProxiedWatch {
    pub fn new(info: RequestInfo, encoding: Encoding, rules: Arc<Rules>, server: BoxStream<'static, Bytes>) -> Self {
        Self {
            newest_rule: rules.newest.subscribe(),
            last_checked: 0,
            server: Some(server),
            backlog: BytesMut::new(),
            hold: None,
            released: Released::default(),
            is_counted: false,
            is_listing: info.target.is_streaming_list,
            info,
            encoding,
            rules,
        }
    }

    pub fn held_by(self, rule: Option<Arc<InjectedRule>>) -> Self {
        Self { hold: rule.map(Hold::while_open), ..self }
    }

    pub fn into_stream(self) -> impl Stream<Item = Bytes> {
        futures::stream::unfold(Some(self), |watch| async {
            let mut watch = watch?;
            match watch.next().await {
                WatchOutput::Event(event) => Some((event, Some(watch))),
                WatchOutput::Expiry => Some((watch.encoding.expiry().into(), None)),
                WatchOutput::End => None,
            }
        })
    }

    async fn next(&mut self) -> WatchOutput {
        loop {
            if self.is_expired() {
                return WatchOutput::Expiry;
            }
            if let Some(Hold { rule, .. }) = self.hold.take_if(|hold| hold.is_over()) {
                if rule.hold().expires {
                    return WatchOutput::Expiry;
                }
                self.released = Released { rule: Some(rule), bytes: self.backlog.len(), next_at: None };
            }
            self.released.next_at.take_if(|due| *due <= Instant::now());
            if self.hold.is_none() && self.released.next_at.is_none() {
                match self.encoding.event_length(&self.backlog) {
                    Some(length) => match self.hold_for_next_event(length) {
                        Some(hold) => self.hold = Some(hold),
                        None => return WatchOutput::Event(self.take_event(length)),
                    },
                    None if self.server.is_none() => return WatchOutput::End,
                    None => {}
                }
            }
            self.wait_for_change().await;
        }
    }

    /// Keeps reading during a hold, because the server drops a watch that is not read.
    async fn wait_for_change(&mut self) {
        let (server, hold) = (self.server.as_mut(), self.hold.as_ref());
        tokio::select! {
            Some(chunk) = OptionFuture::from(server.map(StreamExt::next)) => match chunk {
                Some(chunk) => self.backlog.extend_from_slice(&chunk),
                None => self.server = None,
            },
            Some(()) = OptionFuture::from(hold.map(Hold::end)) => {}
            Some(()) = OptionFuture::from(self.released.next_at.map(sleep_until)) => {}
            _ = self.newest_rule.changed() => {}
        }
    }

    /// Each rule counts a watch once, whether the rule or the watch came first.
    fn is_expired(&mut self) -> bool {
        let newest = *self.newest_rule.borrow_and_update();
        let unchecked = std::mem::replace(&mut self.last_checked, newest) + 1..=newest;
        if unchecked.is_empty() {
            return false;
        }
        let applies =
            |rule: &InjectedRule| rule.effect() == ProxyEffect::ExpireWatch && unchecked.contains(&rule.serial);
        self.rules.first_to_fire(&self.info, applies).inspect(|rule| rule.record_firing(&self.info)).is_some()
    }

    /// The watch's request, with the name of the object in `event`. Returns `None` for a bookmark, an error or an initial event.
    fn info_for(&self, event: &Event) -> Option<RequestInfo> {
        let object = event.changed().filter(|_| !self.is_listing)?;
        let mut info = self.info.clone();
        info.target.namespace.clone_from(&object.namespace);
        info.target.name.clone_from(&object.name);
        Some(info)
    }

    fn take_event(&mut self, length: usize) -> Bytes {
        self.released.take(length);
        self.is_counted = false;
        let bytes = self.backlog.split_to(length).freeze();
        if (self.rules.journal.is_recording() || self.is_listing)
            && let Some(event) = self.encoding.event(&bytes)
        {
            let info = self.info_for(&event);
            self.is_listing &= event.kind != "BOOKMARK";
            if let Some(info) = info {
                let (status, kind) = (StatusCode::OK.as_u16(), Some(event.kind.clone()));
                let outcome = Outcome { status, event: kind, object: event.into_metadata(), ..Outcome::default() };
                self.rules.journal.record(&info, Instant::now(), outcome);
            }
        }
        bytes
    }

    fn hold_for_next_event(&mut self, length: usize) -> Option<Hold> {
        if !self.rules.any_is_active() {
            return None;
        }
        let info = self.info_for(&self.encoding.event(&self.backlog[..length])?)?;
        if let Some(rule) = self.rules.sweep.holder_of(&info) {
            return Some(Hold::while_open(rule));
        }
        let applies = |rule: &InjectedRule| rule.effect() == ProxyEffect::HoldWatch && !self.released.is_by(rule);
        let mut rule = self.rules.first_to_fire(&info, applies);
        if rule.is_none() && !self.is_counted {
            // The clean runs count an event that the scenario's own rule has held, so a sweep has to reach it.
            if !self.released.is_by_a_sweep() {
                rule = self.rules.sweep.due(&info, applies);
            } else {
                self.rules.sweep.count(&info);
            }
            self.is_counted = true;
        }
        let rule = rule?;
        rule.record_firing(&info);
        Some(Hold::new(rule))
    }
}

enum WatchOutput {
    Event(Bytes),
    Expiry,
    End,
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::channel::mpsc::{UnboundedSender, unbounded};
    use rstest::rstest;
    use serde_json::json;

    use super::*;
    use crate::server::rules::tests::{inject, request_info};
    use crate::server::sweep::tests as sweep;

    struct WatchFixture {
        encoding: Encoding,
        server: UnboundedSender<Bytes>,
        client: BoxStream<'static, Bytes>,
    }

    impl WatchFixture {
        fn new(encoding: Encoding, rules: &Arc<Rules>) -> Self {
            Self::with_query("watch=1", encoding, rules)
        }

        fn with_query(query: &str, encoding: Encoding, rules: &Arc<Rules>) -> Self {
            let (server, chunks) = unbounded();
            let watch = ProxiedWatch::new(
                request_info("a", &format!("GET /api/v1/configmaps?{query}")),
                encoding,
                rules.clone(),
                chunks.boxed(),
            );
            Self { encoding, server, client: watch.into_stream().fuse().boxed() }
        }

        /// Sends the events in chunks that do not line up with their boundaries.
        fn send(&self, events: &[(&str, &str)]) {
            let stream: Vec<u8> =
                events.iter().flat_map(|(kind, name)| self.encoding.sample_event(kind, name)).collect();
            stream.chunks(3).for_each(|chunk| self.server.unbounded_send(chunk.to_vec().into()).unwrap());
        }

        /// The names of the objects that have arrived since this was last called.
        fn received(&mut self) -> String {
            let mut names = Vec::new();
            while let Some(next) = self.client.next().now_or_never() {
                let Some(event) = next else { return format!("{}.", names.join(" ")) };
                let event = self.encoding.event(&event).unwrap();
                names.push(event.changed().map_or(event.kind.clone(), |object| object.name.clone()));
            }
            names.join(" ")
        }
    }

    #[rstest]
    fn a_hold_delays_all_later_events_and_the_end_of_the_watch(
        #[values(Encoding::Json, Encoding::Protobuf)] encoding: Encoding,
    ) {
        let rules = Arc::default();
        let mut fixture = WatchFixture::new(encoding, &rules);
        let rule = inject(&rules, "hold", json!({"client": "a", "name": "y", "first": 1, "effect": "hold-watch"}));
        fixture.send(&[("ADDED", "x"), ("BOOKMARK", "y"), ("ADDED", "y"), ("DELETED", "x"), ("MODIFIED", "y")]);
        fixture.server.close_channel();
        assert_eq!(fixture.received(), "x BOOKMARK");
        assert_eq!(rule.stats.borrow().firings.len(), 1);
        rule.lifted.cancel();
        assert_eq!(fixture.received(), "y x y.");
    }

    #[rstest]
    #[case(false, "x y")]
    #[case(true, "ERROR.")]
    #[tokio::test(start_paused = true)]
    async fn a_hold_with_a_time_ends_by_itself(#[case] expires: bool, #[case] received: &str) {
        let (rules, time) = (Arc::default(), std::time::Duration::from_secs(5));
        let mut fixture = WatchFixture::new(Encoding::Json, &rules);
        let hold = json!({"time": time, "expires": expires});
        inject(&rules, "hold", json!({"client": "a", "first": 1, "effect": "hold-watch", "hold": hold}));
        fixture.send(&[("ADDED", "x"), ("ADDED", "y")]);
        assert_eq!(fixture.received(), "");
        tokio::time::advance(time).await;
        assert_eq!(fixture.received(), received);
        if !expires {
            fixture.send(&[("ADDED", "z")]);
            assert_eq!(fixture.received(), "", "the next event is held again");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn held_events_can_be_released_one_at_a_time() {
        let (rules, second) = (Arc::default(), std::time::Duration::from_secs(1));
        let mut fixture = WatchFixture::new(Encoding::Json, &rules);
        let hold = json!({"time": second, "expires": false, "interval": second});
        inject(&rules, "hold", json!({"client": "a", "first": 1, "last": 1, "effect": "hold-watch", "hold": hold}));
        fixture.send(&[("ADDED", "x"), ("ADDED", "y")]);
        assert_eq!(fixture.received(), "");
        tokio::time::advance(second).await;
        assert_eq!(fixture.received(), "x");
        fixture.send(&[("ADDED", "z")]);
        tokio::time::advance(second).await;
        assert_eq!(fixture.received(), "y z");
    }

    #[tokio::test(start_paused = true)]
    async fn a_sweep_holds_a_clients_events_until_it_retries_or_its_time_is_up() {
        let rules: Arc<Rules> = Arc::default();
        let mut fixture = WatchFixture::new(Encoding::Json, &rules);
        sweep::add(&rules.sweep, &json!({"status": 500}), &["a update x 1", "a update y 1"]);
        assert!(sweep::fails(&rules.sweep, "a", "PUT", "x"));
        fixture.send(&[("ADDED", "one")]);
        assert_eq!(fixture.received(), "");
        assert!(!sweep::fails(&rules.sweep, "a", "PUT", "x"));
        assert_eq!(fixture.received(), "one");

        assert!(sweep::fails(&rules.sweep, "a", "PUT", "y"));
        fixture.send(&[("ADDED", "two")]);
        assert_eq!(fixture.received(), "");
        tokio::time::advance(sweep::LIMITS.retry).await;
        assert_eq!(fixture.received(), "two");
    }

    #[tokio::test(start_paused = true)]
    async fn a_sweep_counts_each_event_once_and_does_not_hold_what_it_has_released() {
        let (rules, second): (Arc<Rules>, _) = (Arc::default(), std::time::Duration::from_secs(1));
        let mut fixture = WatchFixture::new(Encoding::Json, &rules);
        sweep::add(&rules.sweep, &json!("hold-watch"), &["a watch x 1", "a watch x 2", "a watch x 3"]);
        fixture.send(&[("ADDED", "x"), ("MODIFIED", "x")]);
        assert_eq!(fixture.received(), "");
        tokio::time::advance(second).await;
        assert_eq!(fixture.received(), "x x");
        fixture.send(&[("MODIFIED", "x")]);
        assert_eq!(fixture.received(), "");
        assert_eq!(Vec::from_iter(rules.sweep.begun().iter().map(|rule| rule.first())), [1, 3]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_sweep_holds_an_event_after_the_scenarios_own_rule() {
        let (rules, second): (Arc<Rules>, _) = (Arc::default(), std::time::Duration::from_secs(1));
        let mut fixture = WatchFixture::new(Encoding::Json, &rules);
        let hold = json!({"time": second, "expires": false});
        inject(&rules, "own", json!({"client": "a", "first": 1, "last": 1, "effect": "hold-watch", "hold": hold}));
        sweep::add(&rules.sweep, &json!("hold-watch"), &["a watch x 1"]);
        fixture.send(&[("ADDED", "x")]);
        for received in ["", "", "x"] {
            assert_eq!(fixture.received(), received);
            tokio::time::advance(second).await;
        }
        assert_eq!(rules.sweep.begun().len(), 1);
    }

    #[rstest]
    fn the_initial_events_of_a_streaming_list_are_not_held(
        #[values(Encoding::Json, Encoding::Protobuf)] encoding: Encoding,
    ) {
        let rules = Arc::default();
        let mut fixture = WatchFixture::with_query("watch=1&sendInitialEvents=true", encoding, &rules);
        let rule = inject(&rules, "hold", json!({"client": "a", "first": 1, "effect": "hold-watch"}));
        fixture.send(&[("ADDED", "x"), ("ADDED", "y"), ("BOOKMARK", ""), ("ADDED", "z")]);
        assert_eq!(fixture.received(), "x y BOOKMARK");
        assert_eq!(rule.stats.borrow().matches, 1);
    }

    #[rstest]
    fn an_expiry_drops_what_is_held(#[values(Encoding::Json, Encoding::Protobuf)] encoding: Encoding) {
        let rules = Arc::default();
        let mut first = WatchFixture::new(encoding, &rules);
        inject(&rules, "hold", json!({"client": "a", "first": 2, "last": 2, "effect": "hold-watch"}));
        first.send(&[("ADDED", "x"), ("ADDED", "y")]);
        assert_eq!(first.received(), "x");
        inject(&rules, "expire", json!({"client": "a", "first": 1, "last": 2, "effect": "expire-watch"}));
        assert_eq!(first.received(), "ERROR.");
        assert_eq!(WatchFixture::new(encoding, &rules).received(), "ERROR.");

        let mut third = WatchFixture::new(encoding, &rules);
        third.send(&[("ADDED", "x"), ("ADDED", "y")]);
        assert_eq!(third.received(), "x y");
        assert_eq!(rules.named("expire").unwrap().stats.borrow().matches, 3);
    }
}
